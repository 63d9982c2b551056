"""Writing models in the formats of other runtimes."""

from gputrees.export.encoding import encode, encoding
from gputrees.export.onnx_models import to_onnx
from gputrees.export.sklearn_models import to_sklearn
from gputrees.export.treelite_model import to_treelite

__all__ = ["encode", "encoding", "to_onnx", "to_sklearn", "to_treelite"]
