"""`python -m wlstme`, which is how torchrun and Lightning start further ranks."""

from wlstme.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
