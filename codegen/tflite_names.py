"""TFLite's names and codes for the graph's kinds, shared by the reader and the writer."""

ACTIVATIONS = ("none", "relu", "relu_n1_to_1", "relu6")
"""These are in the order of the schema's ActivationFunctionType."""
SAME, VALID = 0, 1

POOLS = {"MAX_POOL_2D": "max", "AVERAGE_POOL_2D": "average"}
REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}
BINARY = {
    "ADD": "add",
    "SUB": "sub",
    "MUL": "mul",
    "DIV": "div",
    "SQUARED_DIFFERENCE": "squared_difference",
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "PRELU": "prelu",
}
SOFTMAXES = {"SOFTMAX": "softmax", "LOG_SOFTMAX": "log_softmax"}
NORMALIZATIONS = {"L2_NORMALIZATION": "l2", "drivewatch.rms_norm": "rms", "drivewatch.layer_norm": "layer"}
FOREST = "drivewatch.forest"
FOREST_TABLES = ("roots", "targets", "features", "thresholds", "children", "leaves", "bias")
RANK, RANK_TABLES = "drivewatch.rank", ("features", "starts", "thresholds")
PROXIMITY, PROXIMITY_TABLES = "drivewatch.proximity", ("vectors", "targets", "weights", "bias")
INTERPOLATE = "drivewatch.interpolate"
"""Names in lower case are custom operators, for what TFLite cannot express. Only drivewatch reads them."""
LSTM, RECURRENT = "UNIDIRECTIONAL_SEQUENCE_LSTM", "drivewatch.recurrent"
TANH = 4
"""The schema's code for an LSTM's usual activation."""
UNARY = {
    "RELU": "relu",
    "RELU6": "relu6",
    "LEAKY_RELU": "leaky_relu",
    "TANH": "tanh",
    "LOGISTIC": "logistic",
    "HARD_SWISH": "hard_swish",
    "ABS": "abs",
    "ELU": "elu",
    "RSQRT": "rsqrt",
    "QUANTIZE": "requantize",
}
