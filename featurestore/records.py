"""TFRecord framing and tf.train.Example, without TensorFlow."""

import struct
from collections.abc import Iterator
from typing import Any, Protocol

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from phistore.featurestore.files import crc32c

MAX_RECORD_BYTES = 1 << 30


class RecordError(ValueError):
    """Bytes that are not a TFRecord of Examples. Callers add the file's name."""


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def _masked_crc(data: bytes) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return b"".join((length, _masked_crc(length), payload, _masked_crc(payload)))


def payloads(file: Readable) -> Iterator[bytes]:
    """Each record's payload, with both of its checksums checked."""
    while header := file.read(12):
        if len(header) < 12:
            raise RecordError("it ends inside a record")
        if header[8:] != _masked_crc(header[:8]):
            raise RecordError("a record's length has a wrong checksum")
        (length,) = struct.unpack("<Q", header[:8])
        if length > MAX_RECORD_BYTES:
            raise RecordError(f"a record claims {length:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
        payload, crc = file.read(length), file.read(4)
        if len(crc) < 4:
            raise RecordError("it ends inside a record")
        if crc != _masked_crc(payload):
            raise RecordError("a record's checksum does not match")
        yield payload


def _example_class() -> Any:
    """Example's schema, in a pool of its own: in the default pool it would clash with TensorFlow's and tfrecord's."""
    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    for number, (name, item) in enumerate(
        [("bytes", field.TYPE_BYTES), ("float", field.TYPE_FLOAT), ("int64", field.TYPE_INT64)], start=1
    ):
        file.message_type.add(name=f"{name}List").field.add(name="value", number=1, type=item, label=many)
        feature.field.add(name=f"{name}_list", number=number, type_name=f".{name}List", label=one)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options=descriptor_pb2.MessageOptions(map_entry=True))
    entry.field.add(name="key", number=1, type=field.TYPE_STRING, label=one)
    entry.field.add(name="value", number=2, type_name=".Feature", label=one)
    features.field.add(name="feature", number=1, type_name=".Features.FeatureEntry", label=many)
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name=".Features", label=one)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


Example = _example_class()


def parse(payload: bytes) -> Any:
    """An Example's map of features. Asking it for an absent key gives an empty feature."""
    try:
        return Example.FromString(payload).features.feature
    except DecodeError:
        raise RecordError("a record is not a tf.train.Example") from None
