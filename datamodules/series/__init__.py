"""Series of any store, variable and time step, as a network that is tied to none reads them."""
