"""The ONNX model that an engine is built from."""

from typing import TYPE_CHECKING

from convolt.base.errors import Error

if TYPE_CHECKING:
    import onnx


class Source:
    """Parsed or serialised only when that form is asked for: either takes longer than loading an engine does."""

    def __init__(self, content: "onnx.ModelProto | bytes") -> None:
        self._content = content

    @property
    def model(self) -> "onnx.ModelProto":
        import onnx
        from google.protobuf.message import DecodeError

        content = self._content
        if isinstance(content, bytes):
            try:
                content = self._content = onnx.ModelProto.FromString(content)
            except DecodeError as error:
                raise Error("the model inside the engine is corrupt; build the engine again") from error
        return content

    def serialised(self) -> bytes:
        content = self._content
        if isinstance(content, bytes):
            return content
        from google.protobuf.message import EncodeError

        try:
            return content.SerializeToString()
        except (EncodeError, ValueError) as error:
            raise Error("the model cannot be written, because ONNX holds at most 2 GB in one file") from error
