from tests.cli.conftest import later, mltrain

__all__ = ["later", "mltrain"]
