"""Find every shot where an object, a person or a place appears in an archive of video and photos."""

from insearch.errors import DeviceError, InputError, InsearchError, MediaError, StoreError

__all__ = ["DeviceError", "InputError", "InsearchError", "MediaError", "StoreError"]
