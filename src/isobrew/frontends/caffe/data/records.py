"""A database's records in the order that `data_param` asks for."""

from isobrew.errors import InputError
from isobrew.frontends.caffe.formats.schema import Message, pb

from .databases import open_database
from .source import Order, RandomStream


class Records:
    def __init__(self, settings: Message, stream: RandomStream) -> None:
        self._path, self._shuffles, self._order = settings.source, settings.shuffle, Order(settings, stream)
        try:
            self._database = open_database(self._path, pb.DataParameter.DB.Name(settings.backend))
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from None

    def read(self, index: int, count: int) -> list[tuple[bytes, bytes]]:
        """The keys and values of the first `count` records in the batch of that index."""
        try:
            if self._shuffles:
                return self._database.read_at(self._order.entries(index, count, self._database.count()))
            return self._database.read(self._order.start(index), count)
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from None
