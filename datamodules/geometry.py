"""Distances, directions, nearest stations and compact groups on the sphere."""

import numpy as np

EARTH_KM = 6371.0088


def unit_vectors(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Points on the unit sphere, on (..., 3), from degrees."""
    lat, lon = np.radians(lat, dtype=float), np.radians(lon, dtype=float)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def distance_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Great-circle distance between unit vectors."""
    return 2 * EARTH_KM * np.arcsin(np.minimum(np.linalg.norm(a - b, axis=-1) / 2, 1))


def heading(origin: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """The (east, north) unit direction at `origin` towards `goal`; zero at the same spot."""
    east = np.cross([0.0, 0.0, 1.0], origin)
    parts = np.stack(
        [((goal - origin) * axis).sum(-1) for axis in (east, np.cross(origin, east))], -1
    )
    return parts / np.maximum(np.linalg.norm(parts, axis=-1, keepdims=True), 1e-12)


def nearest_others(
    points: np.ndarray, asking: np.ndarray, offered: np.ndarray, count: int
) -> np.ndarray:
    """For each `asking` point, the nearest `offered` ones but itself, padded with -1 to `count`."""
    from scipy.spatial import cKDTree

    if not offered.size or not asking.size:
        return np.full((len(asking), count), -1)
    _, found = cKDTree(points[offered]).query(points[asking], k=range(1, count + 2))
    found = np.append(offered, -1)[found]
    itself_last = np.argsort(found == asking[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, itself_last, axis=1)[:, :count]


def spaced_ranks(count: int, nearest: int, available: int) -> np.ndarray:
    """`count` ranks from 0: the `nearest` in a row, then geometrically out to `available`."""
    if count <= nearest or available <= count:
        return np.arange(count)
    wide = np.rint(np.geomspace(nearest, available, count - nearest + 1)[1:]).astype(int) - 1
    return np.maximum(np.r_[np.arange(nearest), wide], np.arange(count))


def compact_groups(points: np.ndarray, most: int) -> list[np.ndarray]:
    """Split points into groups of neighbours, all of one size but for a smaller last one."""
    size = -(-len(points) // -(-len(points) // most))

    def halve(members: np.ndarray) -> list[np.ndarray]:
        if len(members) <= size:
            return [np.sort(members)]
        widest = np.ptp(points[members], axis=0).argmax()
        members = members[np.argsort(points[members, widest], kind="stable")]
        cut = -(-len(members) // size) // 2 * size
        return halve(members[:cut]) + halve(members[cut:])

    return halve(np.arange(len(points)))
