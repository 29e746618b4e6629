"""Facts about the device."""

from anytile.tilelang._language.scheduler import get_num_sms

__all__ = ["get_num_sms"]
