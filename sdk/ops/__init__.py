"""The operators. Each has its attributes, type rule and reference in one class.

docs/operator-classes.md lists them, from their docstrings. "LSBs" are a quantised value's stored integer less
its zero point, so that the real number is the LSBs times the scale.
"""

from sdk.ops import camera, signal
from sdk.ops.activations import Elu, Gelu, HardSwish, LeakyRelu, Logistic, Prelu, Relu, Relu0To1, Tanh
from sdk.ops.arithmetic import AddN, Atan2, Div, FloorDiv, FloorMod, Pow, Remainder, SquaredDifference
from sdk.ops.backward import Conv2DWeightGradient, data_gradient
from sdk.ops.binary import Add, Additive, Arithmetic, Binary, Maximum, Minimum, Mul, Sub
from sdk.ops.bits import (
    BitwiseAnd,
    BitwiseXor,
    HighMultiply,
    LeadingZeros,
    OneOverOnePlus,
    RoundingShift,
    ShiftLeft,
    ShiftRight,
)
from sdk.ops.camera import CameraFrame
from sdk.ops.control import If, While
from sdk.ops.creation import Arange, Eye, Full, Ones, Tril, Triu, Zeros
from sdk.ops.detection import DetectionPostProcess
from sdk.ops.elementwise import (
    Cast,
    Clip,
    Elementwise,
    Lookup,
    Requantizing,
    Rescale,
    Rounded,
    Saturating,
    Select,
)
from sdk.ops.gru import Gru
from sdk.ops.indexing import (
    BatchGather,
    DynamicSlice,
    DynamicUpdateSlice,
    GatherNd,
    OneHot,
    ScatterNd,
    SetItem,
)
from sdk.ops.like import (
    BroadcastToLike,
    CollapseSumLike,
    CollapseSumTo,
    EyeLike,
    FullLike,
    Like,
    OnesLike,
    ReshapeLike,
    ZerosLike,
)
from sdk.ops.logic import (
    Comparison,
    Equal,
    Greater,
    GreaterEqual,
    Less,
    LessEqual,
    LogicalAnd,
    LogicalNot,
    LogicalOr,
    NotEqual,
)
from sdk.ops.losses import CrossEntropyWithLogits, SquaredError
from sdk.ops.matrix import (
    Conv2D,
    Convolution,
    DepthwiseConv2D,
    FullyConnected,
    MatMul,
    Matrix,
    Requantization,
    TransposeConv2D,
)
from sdk.ops.movement import (
    BroadcastTo,
    Concat,
    Gather,
    Movement,
    Pad,
    Reshape,
    ShapeOf,
    Split,
    Squeeze,
    Strided,
    StridedSlice,
    Transpose,
)
from sdk.ops.normalization import BatchNorm, Variance
from sdk.ops.norms import L2Normalize
from sdk.ops.pool import AveragePool2D, MaxPool2D, Pool
from sdk.ops.quantize import Dequantize, Quantize
from sdk.ops.rearrange import (
    BatchToSpace,
    DepthToSpace,
    MirrorPad,
    SpaceToBatch,
    SpaceToDepth,
    SwapRuns,
    Tile,
)
from sdk.ops.recurrent import Lstm, LstmCell, Svdf, TimeFilter
from sdk.ops.reduce import (
    ArgMax,
    ArgMin,
    ArgReduction,
    Mean,
    ReduceAll,
    ReduceAny,
    ReduceMax,
    ReduceMin,
    ReduceProd,
    Reduction,
    Sum,
)
from sdk.ops.resize import Resize, ResizeBilinear, ResizeNearest
from sdk.ops.scan import CumSum, TopK
from sdk.ops.softmax import LogSoftmax, Softmax
from sdk.ops.suppression import NonMaxSuppression
from sdk.ops.unary import (
    Abs,
    Ceil,
    Cos,
    Erfc,
    Exp,
    Floor,
    Log,
    Neg,
    Round,
    Rsqrt,
    Sign,
    Sin,
    Sqrt,
    Square,
    Unary,
)
