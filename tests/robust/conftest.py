from tests.api.conftest import plant

__all__ = ["plant"]
