# The one list of built-in ops. The build makes their types, docstrings and stub from it.
# Check it with `python -m tools.generate_ops`.
#
# An enum has `doc` and `members`, whose values count from 0, or are 1, 2, 4, ... with
# `bit_combined: true`. Add members at the end. The enum is an attribute of each op that uses it, under
# `name` if it has one, and its repr names the first of those ops.
#
# An op has `doc`, `inputs` and `outputs`, and may have `params`, `differs_from_numpy`, and
# `internal: true`, which keeps it out of megaops.ops.__all__.
#
# A parameter has `type` and `doc`, and is required unless it has a `default`. Its type is an enum, int,
# uint64, float, bool, str, dtype, comp_node, ufunc, "list[int]", "list[list[int]]", or "list[tuple[...]]" of
# ints and bools.
# int and "list[int]" may have `min` and `max`. Parameters are positional too, so add them at the end.
#
# Saved files hold ops, parameters and members by name, internal ones too, so none is ever renamed or removed.
# A parameter that is added needs a default which does what the op did without it.

enums:
  FourierMode:
    name: Mode
    doc: Which of NumPy's transforms Fourier takes.
    members: [FFT, IFFT, RFFT, IRFFT]
  SparseFormat:
    name: Format
    doc: How a sparse matrix is stored, as in scipy.sparse.
    members: [CSR, CSC, COO]
  ElemwiseMode:
    name: Mode
    doc: The function that Elemwise applies.
    members: [
      RELU, ABS, ACOS, ASIN, CEIL, COS, EXP, EXPM1, FLOOR, LOG, LOG1P, NEGATE, SIGMOID, SIN, TANH, ABS_GRAD,
      ADD, FLOOR_DIV, MAX, MIN, MOD, MUL, POW, SIGMOID_GRAD, SUB, SWITCH_GT0, TANH_GRAD, TRUE_DIV,
      LOG_SUM_EXP, LT, LEQ, EQ, SHL, SHR, COND_LEQ_MOV, FUSE_MUL_ADD3, FUSE_MUL_ADD4, FUSE_ADD_RELU,
      FUSE_ADD_SIGMOID, FUSE_ADD_TANH, FAST_TANH, FAST_TANH_GRAD, ROUND, RMULH, ATAN2, ERF, ERFINV, ERFC,
      ERFCINV, H_SWISH, H_SWISH_GRAD, FUSE_ADD_H_SWISH, NOT, AND, OR, XOR, SILU, SILU_GRAD, GELU, GELU_GRAD,
      COND_LT_MOV, NEQ, ISNAN, ISINF, SINH, COSH, ASINH, ACOSH, ATANH, TAN, ASINH_GRAD, ACOSH_GRAD,
      ATANH_GRAD, PRELU, CLIP, PRELU_GRAD, SOFTPLUS, SOFTPLUS_GRAD, RELU6, RELU6_GRAD, HSIGMOID,
      HSIGMOID_GRAD, LOGSIGMOID, SQRT, SQUARE, SIGN,
    ]
  MultiTypeMode:
    name: Mode
    doc: The function that ElemwiseMultiType applies. Only EQ, NEQ, LT, LEQ, ISNAN and ISINF run.
    members: [
      FUSE_MUL_ADD3_INT16x32x32x32, FUSE_MUL_ADD3_IXxF32xF32xI8, ROUND_SHR_SATURATE_IXxI8xI8,
      FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT16x16x16x8, FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT32x32x32x8,
      ROUND_SHR_SATURATE_IXxI8xI16, QADD, QFUSE_ADD_RELU, QMUL, QMIN, QMAX, QSUB, QTRUE_DIV,
      QFUSE_ADD_SIGMOID, QFUSE_ADD_TANH, QRELU, QABS, QSIGMOID, QEXP, QTANH, QFUSE_MUL_ADD3, QFAST_TANH,
      QNEGATE, QACOS, QASIN, QCEIL, QCOS, QEXPM1, QFLOOR, QLOG, QLOG1P, QSIN, QROUND, QERF, QERFINV, QERFC,
      QERFCINV, QABS_GRAD, QFLOOR_DIV, QMOD, QSIGMOID_GRAD, QSWITCH_GT0, QTANH_GRAD, QLT, QLEQ, QEQ, QPOW,
      QLOG_SUM_EXP, QFAST_TANH_GRAD, QATAN2, QCOND_LEQ_MOV, QH_SWISH, QFUSE_ADD_H_SWISH, QH_SWISH_GRAD,
      FUSE_MUL_ADD3_INT16xF32xF32xF32, MUL_INT16xF32xF32, FUSE_MUL_ADD3_UINT8xF32xF32xF32, QCOND_LT_MOV, EQ,
      NEQ, LT, LEQ, ISNAN, ISINF,
    ]
  ReduceMode:
    name: Mode
    doc: How Reduce combines elements. SUM_SQR adds up their squares.
    members: [SUM, SUM_SQR, PRODUCT, MIN, MAX, MEAN]
  ReduceDataType:
    name: DataType
    doc: >-
      The dtypes of a reduction. In a name, I stands for the input, O for the output and C for the
      computation, followed by the width in bits. The two quantised members do not run.
    members: [DEFAULT, FLOAT_IO16xC32, FLOAT_O32xC32, FLOAT_O16xC32, QUINT_I8xO32, QINT_I8xO32]
  SortOrder:
    name: Order
    doc: Which way Argsort sorts.
    members: [ASCENDING, DESCENDING]
  TopKMode:
    name: Mode
    doc: What TopK gives. VALUE_IDX_NOSORT promises no order within a row.
    members: [KTH_ONLY, VALUE_IDX_NOSORT, VALUE_IDX_SORTED]
  PaddingMode:
    doc: What Padding adds. REPLICATE repeats the edge, and REFLECT mirrors without repeating it.
    members: [REPLICATE, REFLECT, CONSTANT]
  ComputeMode:
    doc: The precision of running sums. FLOAT32 asks for at least float32.
    members: [DEFAULT, FLOAT32]
  MatrixFormat:
    name: Format
    doc: The layout of a matrix. Every member but DEFAULT is a packed layout, and does not run.
    members: [DEFAULT, MK4, MK8, MK4_DOT, N32K4_DOT]
  ConvolutionMode:
    name: Mode
    doc: How a filter is applied. CONVOLUTION flips it in both spatial axes first.
    members: [CROSS_CORRELATION, CONVOLUTION]
  Sparse:
    doc: Whether every output channel sees every input channel, or only those of its own group.
    members: [DENSE, GROUP]
  ImageFormat:
    name: Format
    doc: The order of a batch of images' axes. Every member but NCHW and NHWC is a packed layout, and does not run.
    members: [
      NCHW, NHWC, NHWCD4, NCHW4, NCHW8, NCHW32, NCHW88, NCHW44, NCHW44_DOT, NCHW4_NCHW32, NCHW32_NCHW4,
      NCHW4_NCHW, NHWC_NCHW, NHWC_NCHW4_IC_SMALL, NCHW_NCHW4_IC_SMALL, CHWN4, NCHW64, NCHW4_NHWC,
    ]
  PoolingMode:
    name: Mode
    doc: >-
      How a window's elements combine. MAX ignores padding, AVERAGE counts it as zeros, and
      AVERAGE_COUNT_EXCLUDE_PADDING divides by the number of real elements.
    members: [MAX, AVERAGE, AVERAGE_COUNT_EXCLUDE_PADDING]
  ParamDim:
    doc: The shape of BatchNorm's parameters. Statistics are taken over the axes marked 1.
    members: [DIM_11HW, DIM_1CHW, DIM_1C11, DIM_111C]
  FwdMode:
    doc: Whether BatchNorm uses the batch's own statistics (TRAINING) or the running ones (INFERENCE).
    members: [TRAINING, INFERENCE]
  Strategy:
    doc: Hints for choosing an algorithm, which combine with |. They have no effect in megaops.
    bit_combined: true
    members: [HEURISTIC, PROFILE, REPRODUCIBLE, OPTIMIZED]
  InterpolationMode:
    doc: >-
      How an image is read between its pixels. CUBIC is Keys's with a slope of -0.75. AREA averages what a pixel
      of the result covers, and is LINEAR in a warp.
    members: [NEAREST, LINEAR, AREA, CUBIC, LANCZOS4]
  BorderMode:
    doc: >-
      What lies outside an image. REFLECT repeats the edge, and REFLECT_101 does not. TRANSPARENT and ISOLATED do
      not run.
    members: [REPLICATE, REFLECT, REFLECT_101, WRAP, CONSTANT, TRANSPARENT, ISOLATED]
  VolumeFormat:
    name: Format
    doc: The order of a batch of volumes' axes.
    members: [NCDHW, NDHWC]
  VolumeDataType:
    name: DataType
    doc: The precision of running sums, which is float32 or better either way.
    members: [FLOAT, FLOAT_IO16xC32]
  ConvBiasActivation:
    name: NonlineMode
    doc: The function that follows a convolution and its bias.
    members: [IDENTITY, RELU, SIGMOID, H_SWISH]
  RecurrentActivation:
    name: NonlineMode
    doc: The function that gives a simple recurrent cell's new state.
    members: [IDENTITY, RELU, TANH]
  CorrelationFormat:
    name: Format
    doc: The order of the axes. Only NCHW runs.
    members: [
      NCHW, NHWC, NHWCD4, NCHW4, NCHW8, NCHW32, NCHW88, NCHW44, NCHW44_DOT, NCHW_WINOGRAD, NCHW88_WINOGRAD,
      NCHW44_WINOGRAD, NCHW4_NCHW32, NCHW32_NCHW4, NCHW4_NCHW, NHWC_NCHW, NHWC_NCHW4_IC_SMALL,
      NCHW_NCHW4_IC_SMALL, CHWN4, NCHW4_NHWC,
    ]
  RegionMode:
    name: Mode
    doc: How the values in a bin of a region combine.
    members: [MAX, AVERAGE]
  ColourMode:
    name: Mode
    doc: >-
      The colour spaces that CvtColor goes from and to. A mode that ends in a layout takes frames of 4:2:0 video, as
      do the two of YCrCb, which are NV21. Those have the full range of a byte, or with BT601 that of television.
    members: [
      RGB2GRAY, RGB2YUV, YUV2RGB, GRAY2RGB, RGBA2RGB, RGBA2BGR, RGBA2GRAY, RGB2BGR, BGR2GRAY, BGR2RGB,
      YUV2GRAY_NV21, YUV2RGB_NV21, YUV2BGR_NV21, YUV2GRAY_NV12, YUV2RGB_NV12, YUV2BGR_NV12, YUV2GRAY_YV12,
      YUV2RGB_YV12, YUV2BGR_YV12, YUV2GRAY_YU12, YUV2RGB_YU12, YUV2BGR_YU12, YCrCb2RGB, YCrCb2BGR,
      BT601_YUV2RGB_NV21, BT601_YUV2BGR_NV21, BT601_YUV2RGB_NV12, BT601_YUV2BGR_NV12, BT601_YUV2RGB_YV12,
      BT601_YUV2BGR_YV12, BT601_YUV2RGB_YU12, BT601_YUV2BGR_YU12,
    ]
  AttnMaskType:
    doc: >-
      What is added to the scores. DEFAULT_MASK without a mask among the inputs hides each query's later keys.
      CUDNN_STYLE_MASK does not run.
    members: [NO_MASK, DEFAULT_MASK, CUDNN_STYLE_MASK, USER_DEFINED_MASK]
  TensorCombinationType:
    doc: Which further inputs MultiHeadAttn has, of the mask and of bias_k with bias_v.
    members: [NONE, ONLY_MASK, ONLY_BIASKV, ALL]

ops:
  # Elementwise

  Ufunc:
    doc: Applies an elementwise NumPy or SciPy ufunc, with NumPy's own type rules.
    params:
      ufunc: {type: ufunc, doc: "The function, such as np.hypot or scipy.special.erf."}
    inputs: As many arrays as the ufunc takes. They broadcast together.
    outputs: As many arrays as the ufunc gives.

  Elemwise:
    doc: Applies a function to each element.
    params:
      mode: {type: ElemwiseMode, default: RELU, doc: "The function."}
    inputs: >-
      From one to four arrays, depending on the mode, which broadcast together. The logical modes (NOT, AND,
      OR, XOR) need bools, and SHL, SHR and RMULH need integers. A mode ending in _GRAD takes the forward
      input and the incoming gradient; SIGMOID_GRAD and TANH_GRAD take the forward output instead of the input.
    outputs: One array of the broadcast shape, in the promoted dtype.
    differs_from_numpy: >-
      Comparisons and tests give 0 or 1 in the inputs' dtype; ElemwiseMultiType gives bools. Unless an operand is
      64-bit, dtypes promote as in MegEngine, and modes such as TRUE_DIV, POW and EXP turn integers into float32.

  ElemwiseMultiType:
    doc: Compares or tests each element.
    params:
      mode: {type: MultiTypeMode, default: FUSE_MUL_ADD3_INT16x32x32x32, doc: "EQ, NEQ, LT, LEQ, ISNAN or ISINF. The default does not run."}
      dtype: {type: dtype, default: null, doc: "The dtype of the output, which is bool for these modes."}
    inputs: Two arrays that broadcast together for a comparison, or one for ISNAN and ISINF.
    outputs: One bool array.

  TypeCvt:
    doc: Converts an array to another dtype. A float loses its fraction on becoming an integer.
    params:
      dtype: {type: dtype, default: null, doc: "The dtype of the output."}
    inputs: One array.
    outputs: One array of the same shape.

  Identity:
    doc: Passes values through unchanged.
    inputs: One array.
    outputs: A new array that equals it.

  Copy:
    doc: Copies an array.
    params:
      comp_node: {type: comp_node, default: null, doc: "The device of the copy, which is always this CPU."}
    inputs: One array.
    outputs: A new array that equals it.

  # Reductions

  Reduce:
    doc: Combines elements along one axis, along all of them, or down to a given shape.
    params:
      mode: {type: ReduceMode, default: SUM, doc: "How elements combine."}
      axis: {type: int, default: 2147483647, doc: "The axis, which may be negative. The default means every axis."}
      data_type: {type: ReduceDataType, default: DEFAULT, doc: "The dtypes of the computation and the output."}
      keepdim: {type: bool, default: true, doc: "Whether a single reduced axis stays, with length 1."}
    inputs: >-
      x, and optionally a 1-d integer array with the shape wanted, in which case axis stays at its default.
      That shape lines up with the last axes of x, and each axis that it lacks or sets to 1 is reduced.
    outputs: One array. Reducing every axis gives a 0-d array, regardless of keepdim.
    differs_from_numpy: keepdim is on by default, and small integers are not widened to 64 bits.

  Softmax:
    doc: Computes exp(x) / sum(exp(x)) along an axis, without overflow.
    params:
      axis: {type: int, default: -1, doc: "The axis, which may be negative."}
    inputs: One float array.
    outputs: One array of the same shape and dtype.

  LayerNorm:
    doc: Shifts and scales the last axes of an array to mean 0 and variance 1.
    params:
      affine: {type: bool, default: true, doc: "Whether to multiply by a weight and add a bias afterwards."}
      eps: {type: float, default: 1.0e-5, doc: "Added to the variance before its square root is taken."}
      normalized_dim: {type: int, default: 1, min: 0, doc: "How many of the last axes are normalised together."}
      normalized_size: {type: int, default: 1, min: 0, doc: "The number of elements in those axes."}
    inputs: x, followed by the weight and the bias if affine is set.
    outputs: >-
      The result, the mean, and 1 / sqrt(variance + eps), where the variance divides by the element count.
      The mean and the scale lack the normalised axes.

  BatchNorm:
    doc: Shifts and scales each channel of a batch to mean 0 and variance 1, and then applies a scale and a bias.
    params:
      param_dim: {type: ParamDim, default: DIM_11HW, doc: "The shape of the parameters: DIM_1C11 for the channels of NCHW, DIM_111C for those of NHWC."}
      fwd_mode: {type: FwdMode, default: TRAINING, doc: "Whether to use the batch's statistics or the running ones."}
      epsilon: {type: float, default: 1.0e-4, doc: "Added to the variance before its square root is taken."}
      avg_factor: {type: float, default: 1.0, doc: "The batch's weight in the new running statistics."}
      scale: {type: float, default: 1.0, doc: "Accepted for compatibility; it has no effect."}
      bias: {type: float, default: 0.0, doc: "Accepted for compatibility; it has no effect."}
    inputs: >-
      x, the scale and the bias, and then the running mean and variance, which only TRAINING may leave out.
      All but x are 4-d, in the shape that param_dim names. x may lack its last one or two axes.
    outputs: >-
      The mean that was used, 1 / sqrt(variance + epsilon), an empty uint8 array, and the result. The batch's
      variance divides by the element count. In TRAINING with five inputs, the new running mean and variance
      come first: each is (1 - avg_factor) * old + avg_factor * batch, with the unbiased variance.

  # Shapes

  GetVarShape:
    doc: Gives the shape of an array, or one length from it.
    params:
      axis: {type: int, default: 7, doc: "The axis to measure, which may be negative. 7 means all of them."}
    inputs: One array.
    outputs: A 1-d int32 array, with one element if an axis is chosen.
    differs_from_numpy: A length that int32 cannot hold raises OverflowError.

  Reshape:
    doc: Arranges the same elements, in C order, in another shape.
    params:
      axis: {type: int, default: 7, doc: "Where the shape has a -1, whose length is worked out. 7 means nowhere."}
      shape: {type: "list[int]", default: [], doc: "The new shape, unless it comes as an input."}
    inputs: x, and optionally the new shape as a 1-d integer array.
    outputs: One array of that shape.

  Broadcast:
    doc: Repeats an array to fill a shape, as np.broadcast_to does.
    params:
      shape: {type: "list[int]", default: [], doc: "The new shape, unless it comes as an input."}
    inputs: x, and optionally the new shape as a 1-d integer array.
    outputs: One array of that shape.

  Dimshuffle:
    doc: Reorders axes, and adds or drops axes of length 1.
    params:
      pattern: {type: "list[int]", default: [], doc: "For each output axis, the input axis that it comes from, or -1 for a new one."}
    inputs: One array. Any axis that the pattern omits must have length 1.
    outputs: One array with an axis for each item of the pattern.
    differs_from_numpy: In np.transpose, -1 means the last axis.

  AddAxis:
    doc: Inserts axes of length 1.
    params:
      axis: {type: "list[int]", default: [], doc: "The positions to insert at, one after another."}
    inputs: One array.
    outputs: One array with the same elements.
    differs_from_numpy: Each position refers to the array as the earlier insertions left it.

  RemoveAxis:
    doc: Drops axes of length 1.
    params:
      axis: {type: "list[int]", default: [], doc: "The axes to drop, one after another."}
    inputs: One array.
    outputs: One array with the same elements.
    differs_from_numpy: Each position refers to the array as the earlier removals left it.

  Concat:
    doc: Joins arrays end to end.
    params:
      axis: {type: int, default: 0, doc: "The axis to join along, which may be negative."}
      comp_node: {type: comp_node, default: null, doc: "The device of the output, which is always this CPU."}
    inputs: At least one array. Their shapes must agree on the other axes. A 0-d one counts as a vector of one element.
    outputs: One array, in the promoted dtype.
    differs_from_numpy: Dtypes promote as for Elemwise.

  Split:
    doc: Cuts an array into consecutive pieces.
    params:
      axis: {type: int, default: 0, doc: "The axis to cut along."}
      nsections: {type: int, default: 0, min: 0, doc: "The number of pieces, sized as by np.array_split, or 0 if the lengths come as inputs."}
    inputs: x, followed, if nsections is 0, by the length of each piece as an integer array of one element.
    outputs: The pieces, in order.
    differs_from_numpy: The extra inputs are lengths, whereas np.split takes the positions of the cuts.

  # Indexing

  Subtensor:
    doc: Selects by slices and single indices, like x[1:5, 2].
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "(axis, has_begin, has_end, has_step, has_index) for each indexed axis, lowest axis first."}
      slice_items: {type: "list[tuple[int, int, int, int]]", default: [], doc: "(begin, end, step, index) for each item, if these do not come as inputs. An unused begin is -2147483648, and any other unused number is 2147483647."}
    inputs: >-
      x, followed, unless slice_items is given, by an integer array of one element for each flag that is set,
      in the order of the flags. A negative position counts back from the end.
    outputs: The selection. An axis picked by an index is gone.

  SetSubtensor:
    doc: Replaces the elements that Subtensor would select.
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "The indexed axes, as for Subtensor."}
    inputs: x, the new values in the shape of the selection, then an integer for each flag that is set.
    outputs: A changed copy of x.

  IncrSubtensor:
    doc: Adds to the elements that Subtensor would select.
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "The indexed axes, as for Subtensor."}
    inputs: x, the values to add, which broadcast to the selection, then an integer for each flag that is set.
    outputs: A changed copy of x.

  IndexingMultiAxisVec:
    doc: Selects by integer arrays and slices, like x[rows, :, columns].
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "The indexed axes, as for Subtensor."}
    inputs: >-
      x, followed by an integer array for each flag that is set. Slice bounds have one element. Indices may
      have any shapes that broadcast together, and may be negative.
    outputs: The selection, with its axes in NumPy's order.

  IndexingSetMultiAxisVec:
    doc: Replaces the elements that IndexingMultiAxisVec would select.
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "The indexed axes, as for Subtensor."}
    inputs: x, the new values in the shape of the selection, then an integer array for each flag that is set.
    outputs: A changed copy of x.

  IndexingIncrMultiAxisVec:
    doc: Adds to the elements that IndexingMultiAxisVec would select.
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "The indexed axes, as for Subtensor."}
    inputs: x, the values to add, then an integer array for each flag that is set.
    outputs: A changed copy of x.
    differs_from_numpy: An index that repeats adds each time, as with np.add.at and unlike x[i] += v.

  # Selection and order

  IndexingOneHot:
    doc: Picks one element from each line along an axis, such as the score of each sample's label.
    params:
      axis: {type: int, default: 0, doc: "The axis to pick along, which may be negative."}
      ndim: {type: int, default: 0, min: 0, doc: "The rank of x, or 0 to leave it unstated."}
    inputs: >-
      x, and integer indices in the shape of x without the axis. A negative index counts back from the end, and
      one out of bounds raises IndexError.
    outputs: The picked elements, with the axis kept at length 1.
    differs_from_numpy: The indices lack the axis, which those of np.take_along_axis have, and they do not broadcast.

  IndexingSetOneHot:
    doc: Replaces the elements that IndexingOneHot would pick.
    params:
      axis: {type: int, default: 0, doc: "The axis to pick along, which may be negative."}
      ndim: {type: int, default: 0, min: 0, doc: "The rank of x or of the indices, or 0 to leave it unstated."}
    inputs: x, the indices, and the new values, which broadcast to the shape of x with the axis at length 1.
    outputs: A changed copy of x.
    differs_from_numpy: The indices lack the axis, which those of np.put_along_axis have, and they do not broadcast.

  CondTake:
    doc: Selects the elements where a mask is true, like x[mask].
    inputs: x, and a bool mask of the same shape.
    outputs: >-
      The selected elements in C order, and their int32 positions in the flattened x. The length of these two
      vectors depends on the data.
    differs_from_numpy: The positions are int32, and one past that raises OverflowError.

  Argmax:
    doc: Finds the position of the largest element along an axis.
    params:
      axis: {type: int, default: 0, doc: "The axis, which may be negative and must not be empty."}
    inputs: One array.
    outputs: The int32 positions, with the axis kept at length 1. The first of equals wins, and so does the first NaN.
    differs_from_numpy: The axis stays and defaults to 0. The result is int32, and a position past that raises OverflowError.

  Argmin:
    doc: Finds the position of the smallest element along an axis.
    params:
      axis: {type: int, default: 0, doc: "The axis, which may be negative and must not be empty."}
    inputs: One array.
    outputs: The int32 positions, with the axis kept at length 1. The first of equals wins, and so does the first NaN.
    differs_from_numpy: The axis stays and defaults to 0. The result is int32, and a position past that raises OverflowError.

  Argsort:
    doc: Sorts each row. In either order, equal elements keep their order and NaN counts as the largest.
    params:
      order: {type: SortOrder, default: ASCENDING, doc: "Which way to sort."}
    inputs: One array, whose last axis holds the rows.
    outputs: The sorted values, and the int32 positions in the row that they came from.
    differs_from_numpy: It gives the values too. The positions are int32, and one past that raises OverflowError.

  TopK:
    doc: Picks the smallest or largest elements of each row. The first of equals wins, and NaN counts as the largest.
    params:
      mode: {type: TopKMode, default: KTH_ONLY, doc: "What to give."}
    inputs: >-
      x, whose last axis holds the rows, and an integer k of one element. A positive k picks the k smallest and
      a negative one the -k largest, but never more than the row has.
    outputs: >-
      For KTH_ONLY, the last element picked from each row, without the last axis. Otherwise the elements and their
      int32 positions in the row, the most extreme first for VALUE_IDX_SORTED.
    differs_from_numpy: k counts from 1, whereas np.partition counts from 0, and a k that is too large is no error.

  Cumsum:
    doc: Computes running sums along an axis.
    params:
      axis: {type: int, default: 2147483647, doc: "The axis, which may be negative. It must be given."}
      exclusive: {type: bool, default: true, doc: "Whether each element is left out of its own sum."}
      reverse: {type: bool, default: false, doc: "Whether the sums start from the far end."}
    inputs: One array.
    outputs: One array of the same shape and dtype. Bools are counted in int32.
    differs_from_numpy: It is exclusive by default, small integers are not widened, and float16 is added in float32.

  Padding:
    doc: Adds elements at the ends of the first seven axes.
    params:
      front_offset_dim0: {type: int, default: 0, min: 0, doc: "How many elements to add at the start of axis 0."}
      front_offset_dim1: {type: int, default: 0, min: 0, doc: "How many elements to add at the start of axis 1."}
      front_offset_dim2: {type: int, default: 0, min: 0, doc: "How many elements to add at the start of axis 2."}
      front_offset_dim3: {type: int, default: 0, min: 0, doc: "How many elements to add at the start of axis 3."}
      front_offset_dim4: {type: int, default: 0, min: 0, doc: "How many elements to add at the start of axis 4."}
      front_offset_dim5: {type: int, default: 0, min: 0, doc: "How many elements to add at the start of axis 5."}
      front_offset_dim6: {type: int, default: 0, min: 0, doc: "How many elements to add at the start of axis 6."}
      back_offset_dim0: {type: int, default: 0, min: 0, doc: "How many elements to add at the end of axis 0."}
      back_offset_dim1: {type: int, default: 0, min: 0, doc: "How many elements to add at the end of axis 1."}
      back_offset_dim2: {type: int, default: 0, min: 0, doc: "How many elements to add at the end of axis 2."}
      back_offset_dim3: {type: int, default: 0, min: 0, doc: "How many elements to add at the end of axis 3."}
      back_offset_dim4: {type: int, default: 0, min: 0, doc: "How many elements to add at the end of axis 4."}
      back_offset_dim5: {type: int, default: 0, min: 0, doc: "How many elements to add at the end of axis 5."}
      back_offset_dim6: {type: int, default: 0, min: 0, doc: "How many elements to add at the end of axis 6."}
      padding_val: {type: float, default: 0.0, doc: "What CONSTANT fills with. It must be in the range of an integer dtype."}
      padding_mode: {type: PaddingMode, default: CONSTANT, doc: "What to add."}
    inputs: One array. The offsets of the axes that it lacks must be 0, and only CONSTANT can pad an empty axis.
    outputs: One array of the same dtype, longer on each axis by its two offsets.
    differs_from_numpy: REPLICATE is what np.pad calls "edge".

  Linspace:
    doc: Makes evenly spaced numbers.
    params:
      endpoint: {type: bool, default: true, doc: "Whether stop is the last of them."}
      comp_node: {type: comp_node, default: null, doc: "The device of the output, which is always this CPU."}
    inputs: start, stop and the count, each with one element. The count may be a float that is whole.
    outputs: One float32 vector, or float64 if start or stop is a 64-bit array. Complex ends give a complex vector.
    differs_from_numpy: Python numbers and 32-bit integers give float32.

  Eye:
    doc: Makes a matrix with ones on a diagonal and zeros elsewhere.
    params:
      k: {type: int, default: 0, doc: "The diagonal. Positive ones are above the main one."}
      dtype: {type: dtype, default: float32, doc: "The dtype of the output."}
      comp_node: {type: comp_node, default: null, doc: "The device of the output, which is always this CPU."}
    inputs: An integer vector, either (n,) for a square or (rows, columns).
    outputs: One matrix.
    differs_from_numpy: The default dtype is float32.

  SearchSorted:
    doc: Finds where values would go in a sorted vector, with NaN last.
    params:
      right: {type: bool, default: false, doc: "Whether a value goes after its equals."}
    inputs: The sorted vector, and an array of values of the same real dtype.
    outputs: The int64 positions, in the shape of the values.

  # Linear algebra. Unless an op says otherwise, it runs NumPy's LAPACK in double precision.

  MatrixInverse:
    doc: Inverts each matrix of a stack. A singular one raises numpy.linalg.LinAlgError.
    inputs: One array of shape (..., n, n).
    outputs: The inverses, in the same shape and, for floats and complex numbers, the same dtype.
    differs_from_numpy: It takes float16, and gives float32 for bools and for integers of up to 32 bits.

  SVD:
    doc: >-
      Computes the singular value decomposition U * S @ Vh of each matrix of a stack. If that does not converge,
      as with NaN, it raises numpy.linalg.LinAlgError.
    params:
      full_matrices: {type: bool, default: false, doc: "Whether U and Vh are square."}
      compute_uv: {type: bool, default: true, doc: "Whether to give U and Vh as well as S."}
    inputs: One array of shape (..., m, n).
    outputs: >-
      U, S and Vh, or S alone. With k = min(m, n), their last axes are (m, k), (k,) and (k, n), or for
      full_matrices (m, m), (k,) and (n, n). S is real and in falling order.
    differs_from_numpy: >-
      full_matrices is off by default. It takes float16, and gives float32 for bools and for integers of up to
      32 bits.

  Solve:
    doc: Solves a @ x = b.
    inputs: Two stacks of matrices, a and b, whose leading axes broadcast.
    outputs: x.

  Cholesky:
    doc: Factors positive definite matrices.
    params:
      upper: {type: bool, default: false, doc: "Whether to read and give the upper triangle instead of the lower."}
    inputs: A stack of square matrices.
    outputs: The triangular factors.

  TriangularSolve:
    doc: Solves a @ x = b by substitution, in the operands' own precision. It reads one triangle of a.
    params:
      upper: {type: bool, default: false, doc: "Whether that is the upper triangle."}
      unit: {type: bool, default: false, doc: "Whether to take the diagonal for ones, without reading it."}
      checked: {type: bool, default: false, doc: "Whether a zero on the diagonal raises LinAlgError."}
    inputs: Two stacks of matrices, a and b, whose leading axes broadcast.
    outputs: x.

  BandedSolve:
    doc: Solves a @ x = b for a banded a, with SciPy's LAPACK.
    params:
      lower: {type: int, default: 0, min: 0, doc: "The number of diagonals below the main one."}
      upper: {type: int, default: 0, min: 0, doc: "The number above it."}
    inputs: The diagonals as for scipy.linalg.solve_banded, and the matrix b.
    outputs: x.

  QR:
    doc: Factors matrices into one with orthonormal columns and an upper triangular one.
    params:
      complete: {type: bool, default: false, doc: "Whether Q is square."}
    inputs: A stack of matrices.
    outputs: Q and R.

  Eig:
    doc: Finds the eigenvalues of general matrices.
    params:
      vectors: {type: bool, default: true, doc: "Whether to give the eigenvectors too."}
    inputs: A stack of square matrices.
    outputs: The values, and perhaps the vectors as columns. Both are complex.

  PseudoInverse:
    doc: Computes Moore-Penrose inverses.
    params:
      hermitian: {type: bool, default: false, doc: "Whether the matrices are known to be Hermitian."}
    inputs: A stack of matrices, and for each the share of its largest singular value up to which one counts as 0.
    outputs: The inverses.

  LeastSquares:
    doc: Finds the shortest x for which a @ x is nearest to b.
    inputs: The matrices a and b, and the share of the largest singular value up to which one counts as 0.
    outputs: x, the int32 rank of a, and its singular values.

  SparseProduct:
    doc: Multiplies a sparse matrix by a dense one.
    params:
      format: {type: SparseFormat, default: CSR, doc: "How the sparse one is stored."}
    inputs: >-
      The stored values; their rows and their columns, where a compressed one is each line's first position; the
      dense matrix; and the number of rows.
    outputs: The dense product.

  Determinant:
    doc: Computes determinants.
    inputs: A stack of square matrices.
    outputs: One number for each.

  LogDeterminant:
    doc: Computes determinants in a form that does not overflow.
    inputs: A stack of square matrices.
    outputs: The signs, and the logarithms of the magnitudes.

  Cofactors:
    internal: true
    doc: Computes the derivative of the determinant, which singular matrices have too.
    inputs: A stack of square matrices.
    outputs: The cofactor of each element.

  Eigh:
    doc: Diagonalises symmetric or Hermitian matrices.
    params:
      upper: {type: bool, default: false, doc: "Whether to read the upper triangle instead of the lower."}
      vectors: {type: bool, default: true, doc: "Whether to give the eigenvectors too."}
      mrrr: {type: bool, default: false, doc: "Whether to use SciPy's algorithm, whose vectors may have other signs."}
    inputs: A stack of square matrices.
    outputs: The eigenvalues in rising order, and then the eigenvectors as columns.

  # Products

  MatrixMul:
    doc: Multiplies matrices, or whatever else `np.matmul` takes.
    params:
      transposeA: {type: bool, default: false, doc: "Whether to swap the last two axes of A first."}
      transposeB: {type: bool, default: false, doc: "Whether to swap the last two axes of B first."}
      compute_mode: {type: ComputeMode, default: DEFAULT, doc: "The precision of the running sums."}
      format: {type: MatrixFormat, default: DEFAULT, doc: "The layout of the matrices. Only DEFAULT runs."}
      strategy: {type: Strategy, default: HEURISTIC, doc: "Accepted for compatibility; it has no effect."}
      workspace_limit: {type: uint64, default: 18446744073709551615, doc: "Accepted for compatibility; it has no effect."}
      dimA: {type: int, default: 0, min: 0, doc: "The rank of A, or 0 to leave it unstated."}
      dimB: {type: int, default: 0, min: 0, doc: "The rank of B, or 0 to leave it unstated."}
    inputs: A and B. Any axes of A before its last two carry over to the output.
    outputs: The product.
    differs_from_numpy: Dtypes promote as for Elemwise.

  BatchedMatrixMul:
    doc: Multiplies two stacks of matrices, pair by pair.
    params:
      transposeA: {type: bool, default: false, doc: "Whether to swap the last two axes of A first."}
      transposeB: {type: bool, default: false, doc: "Whether to swap the last two axes of B first."}
      compute_mode: {type: ComputeMode, default: DEFAULT, doc: "The precision of the running sums."}
      format: {type: MatrixFormat, default: DEFAULT, doc: "The layout of the matrices. Only DEFAULT runs."}
      strategy: {type: Strategy, default: HEURISTIC, doc: "Accepted for compatibility; it has no effect."}
      workspace_limit: {type: uint64, default: 18446744073709551615, doc: "Accepted for compatibility; it has no effect."}
      dimA: {type: int, default: 0, min: 0, doc: "The rank of A, or 0 to leave it unstated."}
      dimB: {type: int, default: 0, min: 0, doc: "The rank of B, or 0 to leave it unstated."}
    inputs: A and B, with the matrices in their last two axes. The one of lower rank is reused along the axes it lacks.
    outputs: The stack of products.
    differs_from_numpy: Dtypes promote as for Elemwise.

  Dot:
    doc: Computes the inner product of two vectors.
    inputs: Two 1-d arrays of the same length.
    outputs: One 0-d array.
    differs_from_numpy: Dtypes promote as for Elemwise.

  # Windows over images

  Convolution:
    doc: Slides filters over a batch of images that is padded with zeros.
    params:
      mode: {type: ConvolutionMode, default: CROSS_CORRELATION, doc: "Whether the filter is flipped."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of the filter to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of the filter to the next."}
      sparse: {type: Sparse, default: DENSE, doc: "Whether the channels are in groups."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
      compute_mode: {type: ComputeMode, default: DEFAULT, doc: "Sums are in float32 or better either way."}
      strategy: {type: Strategy, default: HEURISTIC, doc: "Accepted for compatibility; it has no effect."}
      workspace_limit: {type: uint64, default: 18446744073709551615, doc: "Accepted for compatibility; it has no effect."}
    inputs: >-
      x and the filter. In NCHW the filter is (OC, IC, KH, KW), or (G, OC/G, IC/G, KH, KW) with GROUP. In NHWC
      its input channels come last: (OC, KH, KW, IC) or (G, OC/G, KH, KW, IC/G). Integers become floats.
      For signals, both lack the width.
    outputs: >-
      Images with OC channels, of height (H + 2 * pad - (KH - 1) * dilate - 1) // stride + 1, and likewise in
      width.
    differs_from_numpy: By default the filter is not flipped, as in np.correlate and unlike np.convolve.

  ConvolutionBackwardData:
    doc: Computes the transposed convolution, which is the gradient of Convolution with respect to x.
    params:
      mode: {type: ConvolutionMode, default: CROSS_CORRELATION, doc: "Whether the filter is flipped."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of the filter to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of the filter to the next."}
      sparse: {type: Sparse, default: DENSE, doc: "Whether the channels are in groups."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
      compute_mode: {type: ComputeMode, default: DEFAULT, doc: "Sums are in float32 or better either way."}
      strategy: {type: Strategy, default: HEURISTIC, doc: "Accepted for compatibility; it has no effect."}
      workspace_limit: {type: uint64, default: 18446744073709551615, doc: "Accepted for compatibility; it has no effect."}
      dtype: {type: dtype, default: null, doc: "The dtype of the output, if not that of the inputs."}
    inputs: >-
      The filter, as for Convolution; dy, which is shaped like Convolution's output; and optionally the shape of
      the result as four integers, since with a stride several shapes give that output. For signals, all lack the width.
    outputs: >-
      Images with IC channels, by default of height (H - 1) * stride + (KH - 1) * dilate + 1 - 2 * pad, and
      likewise in width.

  ConvolutionBackwardFilter:
    doc: Computes the gradient of Convolution with respect to its filter.
    params:
      mode: {type: ConvolutionMode, default: CROSS_CORRELATION, doc: "Whether the filter is flipped."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of the filter to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of the filter to the next."}
      sparse: {type: Sparse, default: DENSE, doc: "Whether the channels are in groups."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
    inputs: x, the gradient of the output, and the shape of the filter.
    outputs: One array of that shape.

  Pooling:
    doc: Takes the maximum or the mean of each window of a batch of images, channel by channel.
    params:
      mode: {type: PoolingMode, default: MAX, doc: "How the elements of a window combine."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 2, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 2, min: 1, doc: "The columns from one window to the next."}
      window_h: {type: int, default: 2, min: 1, doc: "The height of a window."}
      window_w: {type: int, default: 2, min: 1, doc: "The width of a window."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
      strategy: {type: Strategy, default: HEURISTIC, doc: "Accepted for compatibility; it has no effect."}
      workspace_limit: {type: uint64, default: 18446744073709551615, doc: "Accepted for compatibility; it has no effect."}
    inputs: One 4-d array. The padding must be smaller than the window.
    outputs: >-
      Images of height (H + 2 * pad - window) // stride + 1, and likewise in width. MAX keeps the dtype and
      passes on NaN; a mean of integers is a float.

  AdaptivePooling:
    doc: >-
      Pools a batch of images down to a given size. It is Pooling without padding, with a stride of H // OH and
      a window of H - (OH - 1) * stride, and likewise in width.
    params:
      mode: {type: PoolingMode, default: MAX, doc: "How the elements of a window combine."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
      shape: {type: "list[int]", default: [], doc: "(OH, OW), unless that comes as an input."}
    inputs: One 4-d array, and optionally (OH, OW) as a 1-d integer array. Neither may exceed the input's own.
    outputs: Images of that size.

  PoolingDerivative:
    internal: true
    doc: Applies the Jacobian of a pooling, or its transpose. Elements that tie for a maximum share evenly.
    params:
      mode: {type: PoolingMode, default: MAX, doc: "How the elements of a window combine."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 2, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 2, min: 1, doc: "The columns from one window to the next."}
      window_h: {type: int, default: 2, min: 1, doc: "The height of a window."}
      window_w: {type: int, default: 2, min: 1, doc: "The width of a window."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
      adaptive: {type: bool, default: false, doc: "Whether the windows follow from the shapes, as in AdaptivePooling."}
      transposed: {type: bool, default: false, doc: "Whether to go from the output's shape to the input's."}
    inputs: The pooling's input and output, and the array to multiply.
    outputs: The product.

  # Random numbers

  UniformRNG:
    doc: Draws numbers that are spread evenly between 0 and 1.
    params:
      seed: {type: uint64, default: 0, doc: "0, or the seed of the stream, which is then checked. It does not seed anything."}
      dtype: {type: dtype, default: float32, doc: "The dtype of the output, a float."}
      handle: {type: uint64, default: 0, doc: "The stream: a result of new_rng_handle, or 0 for the global one."}
    inputs: The shape, as a 1-d integer array.
    outputs: One array of that shape.
    differs_from_numpy: Neither 0 nor 1 is ever drawn, whereas Generator.random can give 0.

  GaussianRNG:
    doc: Draws from a normal distribution.
    params:
      seed: {type: uint64, default: 0, doc: "0, or the seed of the stream, which is then checked. It does not seed anything."}
      mean: {type: float, default: 0.0, doc: "The mean."}
      std: {type: float, default: 1.0, doc: "The standard deviation, at least 0."}
      dtype: {type: dtype, default: float32, doc: "The dtype of the output, a float."}
      handle: {type: uint64, default: 0, doc: "The stream: a result of new_rng_handle, or 0 for the global one."}
    inputs: The shape, as a 1-d integer array.
    outputs: One array of that shape.
    differs_from_numpy: A parameter that is NaN or infinite is refused.

  GammaRNG:
    doc: Draws from a gamma distribution for each element.
    params:
      seed: {type: uint64, default: 0, doc: "0, or the seed of the stream, which is then checked. It does not seed anything."}
      handle: {type: uint64, default: 0, doc: "The stream: a result of new_rng_handle, or 0 for the global one."}
    inputs: The shape parameter and the scale, which are at least 0 and broadcast together.
    outputs: One array of the broadcast shape, in the promoted float dtype.
    differs_from_numpy: The result is not always float64, and a parameter that is NaN or infinite is refused.

  BetaRNG:
    doc: Draws from a beta distribution for each element.
    params:
      seed: {type: uint64, default: 0, doc: "0, or the seed of the stream, which is then checked. It does not seed anything."}
      handle: {type: uint64, default: 0, doc: "The stream: a result of new_rng_handle, or 0 for the global one."}
    inputs: alpha and beta, which are above 0 and broadcast together.
    outputs: One array of the broadcast shape, in the promoted float dtype.
    differs_from_numpy: The result is not always float64, and a parameter that is NaN or infinite is refused.

  PoissonRNG:
    doc: Draws from a Poisson distribution for each element.
    params:
      seed: {type: uint64, default: 0, doc: "0, or the seed of the stream, which is then checked. It does not seed anything."}
      handle: {type: uint64, default: 0, doc: "The stream: a result of new_rng_handle, or 0 for the global one."}
    inputs: The rates, which are at least 0 and below 9e18.
    outputs: One array of the same shape and float dtype.
    differs_from_numpy: The counts are floats, so a large one is rounded.

  PermutationRNG:
    doc: Puts the numbers from 0 to n - 1 in a random order.
    params:
      seed: {type: uint64, default: 0, doc: "0, or the seed of the stream, which is then checked. It does not seed anything."}
      dtype: {type: dtype, default: int32, doc: "The dtype of the output, which must hold each number exactly."}
      handle: {type: uint64, default: 0, doc: "The stream: a result of new_rng_handle, or 0 for the global one."}
    inputs: n, as an integer array of one element.
    outputs: One array of length n.
    differs_from_numpy: A negative n is refused.

  ShuffleRNG:
    doc: Puts the rows of an array, along its first axis, in a random order.
    params:
      seed: {type: uint64, default: 0, doc: "0, or the seed of the stream, which is then checked. It does not seed anything."}
      handle: {type: uint64, default: 0, doc: "The stream: a result of new_rng_handle, or 0 for the global one."}
    inputs: One array. A 0-d one counts as a single row.
    outputs: The shuffled array, and the int32 position in the input of each of its rows.
    differs_from_numpy: The input is left as it is, as by Generator.permutation and unlike Generator.shuffle.

  Dropout:
    doc: Zeroes elements at random, and divides the others by 1 - drop_prob, which keeps the expected value.
    params:
      drop_prob: {type: float, default: 0.0, doc: "The chance that an element is zeroed: at least 0, and below 1."}
      seed: {type: uint64, default: 0, doc: "0, or the seed of the stream, which is then checked. It does not seed anything."}
      handle: {type: uint64, default: 0, doc: "The stream: a result of new_rng_handle, or 0 for the global one."}
    inputs: One float array.
    outputs: The result, and a uint8 mask of the same shape, which is 1 where the element was kept.

  # What traced NumPy code needs beyond the catalogue. These follow NumPy's rules throughout.

  Expect:
    doc: Refuses an input that is not of the type that a function was traced for.
    params:
      name: {type: str, default: "", doc: "What messages call the input."}
      shape: {type: "list[int]", default: [], min: -1, doc: "The shape, with -1 for an open length."}
      dtype: {type: dtype, default: float32, doc: "The dtype."}
      weak: {type: bool, default: false, doc: "Whether the input stands for a Python number."}
    inputs: One array or number.
    outputs: The same.

  PythonArithmetic:
    doc: >-
      Applies one of Python's arithmetic, bitwise or comparison operators to scalars. Integers are int64, and raise
      OverflowError rather than wrap. Division by zero raises ZeroDivisionError.
    params:
      ufunc: {type: ufunc, doc: "The ufunc that matches the operator."}
    inputs: Scalars.
    outputs: A weak scalar, or a bool.

  StopGradient:
    doc: Passes its input on, but no gradient back.
    inputs: One array.
    outputs: The same.

  Unread:
    internal: true
    doc: Stands for an array that a path through a branch must give, but that no step will read.
    inputs: One element, and the shape as a 1-d integer array.
    outputs: One array of that dtype and shape, with any contents.

  Where:
    doc: Picks from two arrays, as numpy.where does.
    inputs: The condition, and the values for where it is true and where it is false.
    outputs: One array.

  Require:
    doc: Passes an array on, but raises unless a condition holds at each of its elements.
    params:
      division: {type: bool, default: false, doc: "Whether to raise ZeroDivisionError instead of ValueError."}
      message: {type: str, default: "", doc: "The message."}
    inputs: The array, and a bool array that broadcasts with it.
    outputs: The array, broadcast.

  RequireInRange:
    doc: As Require, but it raises OverflowError.
    params:
      message: {type: str, default: "", doc: "The message."}
    inputs: The array, and a bool array that broadcasts with it.
    outputs: The array, broadcast.

  ComplexPart:
    doc: Takes one part of complex numbers.
    params:
      imaginary: {type: bool, default: false, doc: "Whether to take the imaginary part."}
    inputs: One complex array.
    outputs: One real array.

  Fold:
    doc: Reduces axes with an associative and commutative ufunc, in the input's dtype.
    params:
      ufunc: {type: ufunc, doc: "The ufunc."}
      axes: {type: "list[int]", default: [], min: 0, doc: "Distinct axes, which stay with length 1."}
    inputs: One array.
    outputs: One array of the same rank.

  Scan:
    doc: Accumulates along an axis with a binary ufunc, in order and in the input's dtype.
    params:
      ufunc: {type: ufunc, doc: "The ufunc."}
      axis: {type: int, default: 0, doc: "The axis."}
    inputs: One array.
    outputs: One array of the same shape.

  ArgExtreme:
    doc: Finds the first largest or smallest element along an axis, or the first NaN.
    params:
      axis: {type: int, default: 0, doc: "The axis, which stays with length 1."}
      largest: {type: bool, default: true, doc: "Whether to look for the largest."}
    inputs: One array.
    outputs: The int64 positions.

  Sort:
    doc: Sorts along an axis, with NaN last.
    params:
      axis: {type: int, default: -1, doc: "The axis."}
      indices: {type: bool, default: false, doc: "Whether to give the positions of a stable sort instead."}
    inputs: >-
      One array, and optionally a first and a last place along the axis. Those before and after them may then be in
      any order among themselves, as in numpy.partition.
    outputs: The sorted values, or their int64 positions.

  Nonzero:
    doc: Finds the elements of an array that are not zero.
    inputs: One array.
    outputs: Their int64 positions in the flattened array. The length depends on the data.

  UfuncAt:
    doc: Folds values into indexed elements one at a time, as a binary ufunc's `at` does.
    params:
      ufunc: {type: ufunc, doc: "The ufunc."}
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "As for IndexingMultiAxisVec."}
    inputs: x; the values, of no higher a kind, which are cast to its dtype; and then the indices and bounds.
    outputs: A copy of x with the values folded in.

  Windows:
    doc: Views every run of consecutive elements along an axis.
    params:
      axis: {type: int, default: -1, doc: "The axis, which then counts the windows."}
      length: {type: int, default: 1, min: 0, doc: "The length of a window, and of the new last axis."}
    inputs: One array.
    outputs: One array with a further axis.

  OverlapAdd:
    doc: Adds windows up where Windows would have taken them from.
    params:
      axis: {type: int, default: 0, min: 0, doc: "The axis that counts the windows."}
    inputs: One array, whose last axis runs along a window.
    outputs: One array without that axis.

  Correlate:
    doc: Slides weights along a vector. Element i is the sum of x[start + i + j] * w[j], over the j that both have.
    inputs: The vectors x and w, both float32 or both float64; a signed integer start; and the number of elements.
    outputs: One vector.

  Bits:
    doc: Packs each row of eight bools into a byte, or unpacks each byte into a row.
    params:
      unpack: {type: bool, default: false, doc: "Whether to unpack."}
      little: {type: bool, default: false, doc: "Whether a row starts with the lowest bit."}
    inputs: A bool array whose last axis has length 8, or a uint8 array.
    outputs: A uint8 array, without that axis after packing and with it after unpacking.

  Fourier:
    doc: Takes a discrete Fourier transform along an axis, with NumPy's loops and no factor of its own.
    params:
      mode: {type: FourierMode, default: FFT, doc: "The transform."}
      axis: {type: int, default: 0, min: 0, doc: "The axis."}
    inputs: The array, the number of points, which its length must suit, and a factor to multiply by.
    outputs: The transform.

  IsUsed:
    internal: true
    doc: Finds the elements of a gradient that are not marked as unused, which is by a real part of -0.0.
    inputs: One float or complex array.
    outputs: One bool array.

  Arange:
    doc: Counts from 0.
    inputs: An integer scalar n.
    outputs: The int64 numbers below n.

  CustomGradient:
    internal: true
    doc: Passes on the results of a custom_vjp function, and marks where its own backward half applies.
    params:
      count: {type: int, default: 1, min: 1, doc: "The number of results."}
    inputs: The results, and then the values that they were computed from.
    outputs: The results.

  # The rest are compound: megaops/compounds defines each as a NumPy function of the ops above.

  # Making and arranging

  Fill:
    doc: Makes an array of one value.
    params:
      value: {type: float, default: 0.0, doc: "The value. An integer dtype drops its fraction."}
      dtype: {type: dtype, default: null, doc: "The dtype of the output. It must be given."}
      comp_node: {type: comp_node, default: null, doc: "The device of the output, which is always this CPU."}
    inputs: The shape, as a 1-d integer array.
    outputs: One array of that shape.

  FillLike:
    doc: Makes an array of one value, in the shape and dtype of another.
    params:
      value: {type: float, default: 0.0, doc: "The value. An integer dtype drops its fraction."}
      comp_node: {type: comp_node, default: null, doc: "The device of the output, which is always this CPU."}
    inputs: One array.
    outputs: One array like it.

  MaskedFill:
    doc: Replaces the elements where a mask is true.
    params:
      value: {type: float, default: 0.0, doc: "What takes their place."}
    inputs: x, and a bool mask whose shape is that of the first axes of x.
    outputs: A changed copy of x.

  FastpathCopy:
    doc: Copies an array.
    inputs: One array.
    outputs: A new array that equals it.

  Borrow:
    doc: Copies an array, as there is no other device to lend it to.
    params:
      comp_node: {type: comp_node, default: null, doc: "The device of the output, which is always this CPU."}
    inputs: One array.
    outputs: A new array that equals it.

  Stack:
    doc: Joins arrays along a new axis.
    params:
      axis: {type: int, default: 0, doc: "Where the new axis goes. It may be negative."}
      comp_node: {type: comp_node, default: null, doc: "The device of the output, which is always this CPU."}
    inputs: At least one array, all of one shape.
    outputs: One array, in the promoted dtype.
    differs_from_numpy: Dtypes promote as for Elemwise.

  Diag:
    doc: Takes a diagonal of a matrix, or makes a matrix with a vector on one.
    params:
      k: {type: int, default: 0, doc: "The diagonal. Positive ones are above the main one."}
    inputs: A matrix or a vector.
    outputs: A vector or a square matrix.

  MeshGrid:
    doc: Repeats vectors over the grid that they span, as np.meshgrid does.
    params:
      indexing: {type: str, default: "", doc: "It must be given: ij, or xy to swap the first two axes."}
    inputs: At least one vector.
    outputs: An array for each, with an axis for each.

  PixelShuffle:
    doc: Spreads channels over blocks of pixels.
    params:
      factor: {type: int, default: 0, min: 0, doc: "The side of a block of pixels. It must be given."}
    inputs: An array of shape (..., C * factor * factor, H, W).
    outputs: One of shape (..., C, H * factor, W * factor).

  PixelShuffleBackward:
    doc: Undoes PixelShuffle.
    params:
      factor: {type: int, default: 0, min: 0, doc: "The side of a block of pixels. It must be given."}
    inputs: An array of shape (..., C, H * factor, W * factor).
    outputs: One of shape (..., C * factor * factor, H, W).

  Images2Neibs:
    doc: Writes out each window of a batch of images that is padded with zeros.
    params:
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of a window to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of a window to the next."}
      window_h: {type: int, default: 3, min: 1, doc: "The height of a window, in taps."}
      window_w: {type: int, default: 3, min: 1, doc: "The width of a window, in taps."}
    inputs: Images of shape (N, C, H, W).
    outputs: An array of shape (N, C, OH, OW, window_h, window_w), with OH and OW as for Convolution.

  SlidingWindowTranspose:
    doc: Adds windows up where Images2Neibs would have taken them from.
    params:
      out_h: {type: int, default: 0, min: 0, doc: "The height of the output."}
      out_w: {type: int, default: 0, min: 0, doc: "The width of the output."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of a window to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of a window to the next."}
      window_h: {type: int, default: 3, min: 1, doc: "The height of a window, in taps."}
      window_w: {type: int, default: 3, min: 1, doc: "The width of a window, in taps."}
    inputs: An array of shape (N, C, OH, OW, window_h, window_w).
    outputs: Images of shape (N, C, out_h, out_w).

  ParamPackSplit:
    doc: Cuts a vector into arrays.
    params:
      offsets: {type: "list[int]", default: [], min: 0, doc: "The start and the end of each part, in rising order."}
      shapes: {type: "list[list[int]]", default: [], doc: "The shape of each part."}
    inputs: One vector.
    outputs: The parts.

  ParamPackConcat:
    doc: Lays arrays out in one vector, with zeros in any gaps.
    params:
      offsets: {type: "list[int]", default: [], min: 0, doc: "The start and the end of each part, in rising order."}
    inputs: The parts, and then the offsets again as an integer array, which is not read.
    outputs: One vector.

  MeshIndexing:
    doc: Selects every combination of indices, like x[np.ix_(rows, columns)].
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "The indexed axes, as for Subtensor."}
    inputs: x, followed by an integer array for each flag that is set. An index is a vector.
    outputs: The selection, which has the rank of x.

  SetMeshIndexing:
    doc: Replaces the elements that MeshIndexing would select.
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "The indexed axes, as for Subtensor."}
    inputs: x, the new values, which broadcast to the selection, then an integer array for each flag that is set.
    outputs: A changed copy of x.

  IncrMeshIndexing:
    doc: Adds to the elements that MeshIndexing would select, once for each time that they are.
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "The indexed axes, as for Subtensor."}
    inputs: x, the values to add, then an integer array for each flag that is set.
    outputs: A changed copy of x.

  BatchedMeshIndexing:
    doc: Selects every combination of indices, for each item of a batch.
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "The indexed axes, as for Subtensor."}
    inputs: >-
      x, followed by an integer array for each flag that is set. An index has shape (N, k), with a row for each item
      of the batch, which is axis 0 of x.
    outputs: The selection, which has the rank of x.

  BatchedSetMeshIndexing:
    doc: Replaces the elements that BatchedMeshIndexing would select.
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "The indexed axes, as for Subtensor."}
    inputs: x, the new values, which broadcast to the selection, then an integer array for each flag that is set.
    outputs: A changed copy of x.

  BatchedIncrMeshIndexing:
    doc: Adds to the elements that BatchedMeshIndexing would select, once for each time that they are.
    params:
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "The indexed axes, as for Subtensor."}
    inputs: x, the values to add, then an integer array for each flag that is set.
    outputs: A changed copy of x.

  # Training

  AssertEqual:
    doc: Raises ValueError, if its result is used, where two arrays differ by too much.
    params:
      maxerr: {type: float, default: 1.0e-4, doc: "The largest difference, which is relative where both exceed 1 in size."}
      verbose: {type: bool, default: false, doc: "Accepted for compatibility; it has no effect."}
    inputs: Two arrays of one shape, and optionally their difference, if that is measured otherwise.
    outputs: The first.

  CheckNonFinite:
    doc: Scales arrays, and looks for infinities and NaNs.
    params:
      scale: {type: float, default: 1.0, doc: "What to multiply by."}
    inputs: At least one array.
    outputs: Each array times the scale, and then a 0-d int32 that is 1 if any of those is not finite.

  InplaceAdd:
    doc: Computes alpha * x + beta * delta. Like every op, it leaves x as it is.
    inputs: x, delta in the same shape, and alpha and beta with one element each.
    outputs: One array like x.

  LAMBUpdate:
    doc: Takes a step of the LAMB optimiser.
    params:
      beta_1: {type: float, default: 1.0, doc: "The old mean's weight in the new one."}
      beta_2: {type: float, default: 1.0, doc: "The same for the mean square."}
      step: {type: float, default: 1.0, doc: "The number of this step, from 1."}
      lr: {type: float, default: 1.0, doc: "The learning rate."}
      weight_decay: {type: float, default: 1.0, doc: "The share of the parameter that is added to the change."}
      eps: {type: float, default: 1.0, doc: "Added to the root of the mean square."}
      bias_correction: {type: bool, default: true, doc: "Whether to allow for the means having started at 0."}
      always_adapt: {type: bool, default: false, doc: "Whether to scale the change to the parameter's norm even without decay."}
    inputs: The running mean and mean square of the gradient, the parameter, and the gradient, all of one shape.
    outputs: The new mean, mean square and parameter.

  FakeQuant:
    doc: Rounds floats to the levels of a quantised format, with halves going away from zero.
    params:
      qmin: {type: int, default: -2147483648, doc: "The lowest level."}
      qmax: {type: int, default: 2147483647, doc: "The highest level."}
    inputs: x, the scale and the zero point, which broadcast together.
    outputs: >-
      (clip(round(x / scale) + zero_point, qmin, qmax) - zero_point) * scale.

  TQT:
    doc: As FakeQuant, with a scale that is learned as its logarithm.
    params:
      qmin: {type: int, default: -2147483648, doc: "The lowest level."}
      qmax: {type: int, default: 2147483647, doc: "The highest level."}
    inputs: x, and the binary logarithm of the scale.
    outputs: clip(round(x / scale), qmin, qmax) * scale.

  LSQ:
    doc: As FakeQuant, with a step that is learned.
    params:
      qmin: {type: int, default: -2147483648, doc: "The lowest level."}
      qmax: {type: int, default: 2147483647, doc: "The highest level."}
    inputs: x, the step, the zero point, and a factor for the step's gradient.
    outputs: >-
      (round(clip(x / step + zero_point, qmin, qmax)) - zero_point) * step.

  # Normalisation

  GroupNorm:
    doc: Shifts and scales each group of channels of each image to mean 0 and variance 1.
    params:
      affine: {type: bool, default: true, doc: "Whether to multiply by a weight and add a bias afterwards."}
      eps: {type: float, default: 1.0e-5, doc: "Added to the variance before its square root is taken."}
      group: {type: int, default: 1, min: 1, doc: "The number of groups."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
    inputs: >-
      x, with any number of axes after the first two; and if affine is set, a weight and a bias for each channel.
    outputs: The result, and the mean and the variance, of shape (N, group).

  InstanceNorm:
    doc: Shifts and scales each channel of each image to mean 0 and variance 1.
    params:
      affine: {type: bool, default: true, doc: "Whether to multiply by a weight and add a bias afterwards."}
      eps: {type: float, default: 1.0e-5, doc: "Added to the variance before its square root is taken."}
      group: {type: int, default: 1, min: 1, doc: "Accepted for compatibility; it has no effect."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
    inputs: >-
      x, with any number of axes after the first two; and if affine is set, a weight and a bias for each channel.
    outputs: The result, and the mean and the variance, of shape (N, C).

  GeneralNorm:
    doc: As LayerNorm, over any run of axes.
    params:
      affine: {type: bool, default: true, doc: "Whether to multiply by a weight and add a bias afterwards."}
      eps: {type: float, default: 1.0e-5, doc: "Added to the variance before its square root is taken."}
      axis_start: {type: int, default: 0, min: 0, doc: "The first of the axes."}
      axis_end: {type: int, default: 0, min: 0, doc: "The axis after the last."}
    inputs: x, and if affine is set, a weight and a bias in the shape of those axes.
    outputs: The result, the mean, and 1 / sqrt(variance + eps). The last two lack those axes.

  LRN:
    doc: Divides each element by (k + alpha * s) ** beta, where s adds up the squares in the nearest channels.
    params:
      n: {type: int, default: 5, min: 1, doc: "How many channels are added up. It is odd."}
      k: {type: float, default: 2.0, doc: "The constant term."}
      alpha: {type: float, default: 1.0e-4, doc: "The weight of the sum."}
      beta: {type: float, default: 0.75, doc: "The power."}
    inputs: One array, with its channels along axis 1.
    outputs: One array of the same shape.

  BatchNormBackward:
    doc: Computes the gradients of BatchNorm.
    params:
      param_dim: {type: ParamDim, default: DIM_11HW, doc: "The shape of the parameters."}
      fwd_mode: {type: FwdMode, default: TRAINING, doc: "Whether the statistics were the batch's own."}
      epsilon: {type: float, default: 1.0e-4, doc: "Accepted for compatibility; it has no effect."}
      avg_factor: {type: float, default: 1.0, doc: "Accepted for compatibility; it has no effect."}
      scale: {type: float, default: 1.0, doc: "Accepted for compatibility; it has no effect."}
      bias: {type: float, default: 0.0, doc: "Accepted for compatibility; it has no effect."}
    inputs: >-
      x, the gradient of the result, the mean and 1 / sqrt(variance + epsilon) that BatchNorm gave, its scale, and
      optionally its empty array.
    outputs: The gradients of the scale, the bias and x.

  # Relatives of Convolution

  ConvBias:
    doc: Applies Convolution, adds to the result, and applies a function.
    params:
      nonlineMode: {type: ConvBiasActivation, default: IDENTITY, doc: "The function that is applied last."}
      mode: {type: ConvolutionMode, default: CROSS_CORRELATION, doc: "Whether the filter is flipped."}
      sparse: {type: Sparse, default: DENSE, doc: "Whether the channels are in groups."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of the filter to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of the filter to the next."}
      compute_mode: {type: ComputeMode, default: DEFAULT, doc: "Sums are in float32 or better either way."}
      strategy: {type: Strategy, default: HEURISTIC, doc: "Accepted for compatibility; it has no effect."}
      workspace_limit: {type: uint64, default: 18446744073709551615, doc: "Accepted for compatibility; it has no effect."}
      dtype: {type: dtype, default: null, doc: "The float dtype of the output, if not that of the inputs."}
    inputs: x and the filter, as for Convolution, and up to two arrays to add, which broadcast to the output.
    outputs: Images, as for Convolution.

  BatchConvBias:
    doc: As ConvBias, with a filter for each image.
    params:
      nonlineMode: {type: ConvBiasActivation, default: IDENTITY, doc: "The function that is applied last."}
      mode: {type: ConvolutionMode, default: CROSS_CORRELATION, doc: "Whether the filter is flipped."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of the filter to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of the filter to the next."}
      sparse: {type: Sparse, default: DENSE, doc: "Whether the channels are in groups."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes. Only NCHW runs."}
      compute_mode: {type: ComputeMode, default: DEFAULT, doc: "Sums are in float32 or better either way."}
      strategy: {type: Strategy, default: HEURISTIC, doc: "Accepted for compatibility; it has no effect."}
      workspace_limit: {type: uint64, default: 18446744073709551615, doc: "Accepted for compatibility; it has no effect."}
      dtype: {type: dtype, default: null, doc: "The float dtype of the output, if not that of the inputs."}
    inputs: As for ConvBias, but the filter has a further first axis of length N.
    outputs: Images, as for Convolution.

  Convolution3D:
    doc: Slides filters over a batch of volumes that is padded with zeros.
    params:
      mode: {type: ConvolutionMode, default: CROSS_CORRELATION, doc: "Whether the filter is flipped."}
      pad_d: {type: int, default: 0, min: 0, doc: "The slices of padding in front and behind."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_d: {type: int, default: 1, min: 1, doc: "The slices from one window to the next."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_d: {type: int, default: 1, min: 1, doc: "The slices from one tap of the filter to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of the filter to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of the filter to the next."}
      sparse: {type: Sparse, default: DENSE, doc: "Whether the channels are in groups."}
      data_type: {type: VolumeDataType, default: FLOAT, doc: "Accepted for compatibility; it has no effect."}
      format: {type: VolumeFormat, default: NCDHW, doc: "The order of the axes."}
      strategy: {type: Strategy, default: HEURISTIC, doc: "Accepted for compatibility; it has no effect."}
      workspace_limit: {type: uint64, default: 18446744073709551615, doc: "Accepted for compatibility; it has no effect."}
    inputs: x and the filter, as for Convolution, each with a depth before its height.
    outputs: Volumes, whose lengths are as for Convolution.

  Convolution3DBackwardData:
    doc: Computes the gradient of Convolution3D with respect to x.
    params:
      mode: {type: ConvolutionMode, default: CROSS_CORRELATION, doc: "Whether the filter is flipped."}
      pad_d: {type: int, default: 0, min: 0, doc: "The slices of padding in front and behind."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_d: {type: int, default: 1, min: 1, doc: "The slices from one window to the next."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_d: {type: int, default: 1, min: 1, doc: "The slices from one tap of the filter to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of the filter to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of the filter to the next."}
      sparse: {type: Sparse, default: DENSE, doc: "Whether the channels are in groups."}
      data_type: {type: VolumeDataType, default: FLOAT, doc: "Accepted for compatibility; it has no effect."}
      format: {type: VolumeFormat, default: NCDHW, doc: "The order of the axes."}
      strategy: {type: Strategy, default: HEURISTIC, doc: "Accepted for compatibility; it has no effect."}
      workspace_limit: {type: uint64, default: 18446744073709551615, doc: "Accepted for compatibility; it has no effect."}
    inputs: The filter, and dy, which is shaped like Convolution3D's output.
    outputs: Volumes, whose lengths are as for ConvolutionBackwardData.

  GroupLocal:
    doc: As Convolution, with a filter for each pixel of the output.
    params:
      mode: {type: ConvolutionMode, default: CROSS_CORRELATION, doc: "Whether the filter is flipped."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of the filter to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of the filter to the next."}
      sparse: {type: Sparse, default: DENSE, doc: "Accepted for compatibility; it has no effect."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes. Only NCHW runs."}
      compute_mode: {type: ComputeMode, default: DEFAULT, doc: "Sums are in float32 or better either way."}
    inputs: x, and filters of shape (G, OH, OW, IC/G, KH, KW, OC/G).
    outputs: Images of shape (N, OC, OH, OW).

  DeformableConv:
    doc: As Convolution, with each tap moved and weighted for each pixel of the output.
    params:
      mode: {type: ConvolutionMode, default: CROSS_CORRELATION, doc: "Whether the filter is flipped."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of the filter to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of the filter to the next."}
      sparse: {type: Sparse, default: DENSE, doc: "Whether the channels are in groups."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes. Only NCHW runs."}
      compute_mode: {type: ComputeMode, default: DEFAULT, doc: "Sums are in float32 or better either way."}
      strategy: {type: Strategy, default: HEURISTIC, doc: "Accepted for compatibility; it has no effect."}
      workspace_limit: {type: uint64, default: 18446744073709551615, doc: "Accepted for compatibility; it has no effect."}
    inputs: >-
      x; the filter; the offsets, of shape (N, P * KH * KW * 2, OH, OW), down and then across; and the weights, of
      shape (N, P * KH * KW, OH, OW). The channels of x fall into P equal parts.
    outputs: Images, as for Convolution. x is read between its pixels by linear interpolation.

  RegionRestrictedConvolution:
    doc: As Convolution, but a tap counts only if its pixel is in the region of the output's pixel.
    params:
      mode: {type: ConvolutionMode, default: CROSS_CORRELATION, doc: "Whether the filter is flipped."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of the filter to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of the filter to the next."}
      sparse: {type: Sparse, default: DENSE, doc: "Whether the channels are in groups."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes. Only NCHW runs."}
      compute_mode: {type: ComputeMode, default: DEFAULT, doc: "Sums are in float32 or better either way."}
    inputs: >-
      x, the filter, and integers that name the regions: (N, H, W) for x, and (N, OH, OW) for the output.
    outputs: Images, as for Convolution.

  RegionRestrictedConvolutionBackwardData:
    doc: Computes the gradient of RegionRestrictedConvolution with respect to x.
    params:
      mode: {type: ConvolutionMode, default: CROSS_CORRELATION, doc: "Whether the filter is flipped."}
      pad_h: {type: int, default: 0, min: 0, doc: "The rows of padding above and below."}
      pad_w: {type: int, default: 0, min: 0, doc: "The columns of padding on the left and on the right."}
      stride_h: {type: int, default: 1, min: 1, doc: "The rows from one window to the next."}
      stride_w: {type: int, default: 1, min: 1, doc: "The columns from one window to the next."}
      dilate_h: {type: int, default: 1, min: 1, doc: "The rows from one tap of the filter to the next."}
      dilate_w: {type: int, default: 1, min: 1, doc: "The columns from one tap of the filter to the next."}
      sparse: {type: Sparse, default: DENSE, doc: "Whether the channels are in groups."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes. Only NCHW runs."}
      compute_mode: {type: ComputeMode, default: DEFAULT, doc: "Sums are in float32 or better either way."}
    inputs: The filter, dy, and the two arrays of regions.
    outputs: Images in the shape of x.

  Correlation:
    doc: Compares the patches of one batch of images with nearby ones of another, as for optical flow.
    params:
      format: {type: CorrelationFormat, default: NCHW, doc: "The order of the axes. Only NCHW runs."}
      kernel_size: {type: int, default: 1, min: 1, doc: "The side of a patch. It is odd."}
      max_displacement: {type: int, default: 1, min: 0, doc: "How far a patch is moved each way."}
      stride1: {type: int, default: 1, min: 1, doc: "The pixels from one patch to the next."}
      stride2: {type: int, default: 1, min: 1, doc: "The pixels from one displacement to the next."}
      pad_size: {type: int, default: 0, min: 0, doc: "The zeros that are added on each side."}
      is_multiply: {type: bool, default: true, doc: "Whether to take products, or else absolute differences."}
    inputs: Two batches of one shape.
    outputs: The mean over each patch and all channels, with a channel for each displacement.

  # Resampling

  Resize:
    doc: Scales images to another size. The corners of the images line up, not the centres of their corner pixels.
    params:
      imode: {type: InterpolationMode, default: LINEAR, doc: "How to read between pixels."}
      format: {type: ImageFormat, default: NHWC, doc: "The order of the axes: NCHW or NHWC."}
    inputs: The images, and the new (height, width) as an integer array.
    outputs: Images of the same dtype. Integer pixels are rounded, and kept within their range.

  Resize3D:
    doc: Scales volumes to another size.
    params:
      imode: {type: InterpolationMode, default: LINEAR, doc: "Only LINEAR runs."}
      format: {type: VolumeFormat, default: NDHWC, doc: "The order of the axes."}
      align_corners: {type: bool, default: false, doc: "Whether the centres of the corner elements line up."}
    inputs: The volumes, and the new (depth, height, width) as an integer array.
    outputs: Volumes of the same dtype.

  Remap:
    doc: Reads images at the places that a map gives.
    params:
      imode: {type: InterpolationMode, default: LINEAR, doc: "How to read between pixels."}
      border_type: {type: BorderMode, default: REPLICATE, doc: "What lies outside the images."}
      format: {type: ImageFormat, default: NHWC, doc: "The order of the axes: NCHW or NHWC."}
      scalar: {type: float, default: 0.0, doc: "That value, for CONSTANT."}
    inputs: The images, and a map of shape (N, OH, OW, 2) with the column and then the row of each place.
    outputs: Images of the same dtype, OH by OW. Integer pixels are rounded, and kept within their range.

  WarpAffine:
    doc: Reads images at matrix @ (column, row, 1), for each pixel of the output.
    params:
      imode: {type: InterpolationMode, default: LINEAR, doc: "How to read between pixels."}
      border_mode: {type: BorderMode, default: REPLICATE, doc: "What lies outside the images."}
      border_val: {type: float, default: 0.0, doc: "That value, for CONSTANT."}
      format: {type: ImageFormat, default: NHWC, doc: "The order of the axes: NCHW or NHWC."}
    inputs: The images, matrices of shape (N, 2, 3), and the output's (height, width) as an integer array.
    outputs: Images of the same dtype. Integer pixels are rounded, and kept within their range.

  WarpPerspective:
    doc: As WarpAffine, with a third row in the matrix that gives a divisor.
    params:
      imode: {type: InterpolationMode, default: LINEAR, doc: "How to read between pixels."}
      bmode: {type: BorderMode, default: REPLICATE, doc: "What lies outside the images."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
      border_val: {type: float, default: 0.0, doc: "That value, for CONSTANT."}
    inputs: >-
      The images; matrices of shape (M, 3, 3); optionally the index of each matrix's image, as M is otherwise N; and
      the output's (height, width).
    outputs: M images of the same dtype. Integer pixels are rounded, and kept within their range.

  WarpPerspectiveBackwardData:
    doc: Computes the gradient of WarpPerspective with respect to the images.
    params:
      imode: {type: InterpolationMode, default: LINEAR, doc: "How to read between pixels."}
      bmode: {type: BorderMode, default: REPLICATE, doc: "What lies outside the images."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
      border_val: {type: float, default: 0.0, doc: "That value, for CONSTANT."}
    inputs: The matrices, optionally the indices, dy, and an array in the shape of the images.
    outputs: One array of that shape.

  WarpPerspectiveBackwardMat:
    doc: Computes the gradient of WarpPerspective with respect to the matrices.
    params:
      imode: {type: InterpolationMode, default: LINEAR, doc: "How to read between pixels."}
      bmode: {type: BorderMode, default: REPLICATE, doc: "What lies outside the images."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
      border_val: {type: float, default: 0.0, doc: "That value, for CONSTANT."}
    inputs: The images, the matrices, optionally the indices, and dy.
    outputs: One array in the shape of the matrices.

  CvtColor:
    doc: Converts images to another colour space.
    params:
      mode: {type: ColourMode, default: RGB2GRAY, doc: "The conversion."}
    inputs: >-
      Images of shape (N, H, W, C), as uint8 or as floats from 0 to 1; or uint8 frames of shape (N, H * 3 / 2, W,
      1).
    outputs: Images of the same dtype, with 1 or 3 channels.

  # Detection

  ROIAlign:
    doc: Cuts regions into bins, and reads each bin at evenly spaced places. Outside the image are zeros.
    params:
      mode: {type: RegionMode, default: MAX, doc: "How a bin's values combine."}
      format: {type: ImageFormat, default: NCHW, doc: "The order of the axes: NCHW or NHWC."}
      spatial_scale: {type: float, default: 1.0, doc: "What the regions' coordinates are multiplied by."}
      offset: {type: float, default: 0.0, doc: "What is then subtracted from them."}
      pooled_height: {type: int, default: 1, min: 1, doc: "The number of bins down."}
      pooled_width: {type: int, default: 1, min: 1, doc: "The number of bins across."}
      sample_height: {type: int, default: 2, min: 1, doc: "The places down a bin."}
      sample_width: {type: int, default: 2, min: 1, doc: "The places across a bin."}
    inputs: The images, and regions of shape (R, 5), each the index of its image and then left, top, right and bottom.
    outputs: R images of bins; and for MAX, which of its bin's places each value is from, as int32.

  ROIPooling:
    doc: Cuts regions into bins of whole pixels, and pools each. An empty bin gives 0.
    params:
      mode: {type: RegionMode, default: MAX, doc: "How a bin's values combine."}
      scale: {type: float, default: 1.0, doc: "What the regions' coordinates are multiplied by."}
    inputs: >-
      NCHW images; regions of shape (R, 5), each the index of its image and then left, top, right and bottom; and
      the number of bins down and across, as an integer array.
    outputs: R images of bins; and for MAX, each value's int32 position in its flattened channel, or -1.

  DeformablePSROIPooling:
    doc: Averages bins of regions, each moved by a shift of its own.
    params:
      no_trans: {type: bool, default: true, doc: "Whether to ignore the shifts."}
      spatial_scale: {type: float, default: 1.0, doc: "What the regions' coordinates are multiplied by."}
      trans_std: {type: float, default: 1.0, doc: "What a shift of 1 is, as a share of the region's size."}
      pooled_h: {type: int, default: 1, min: 1, doc: "The number of bins down."}
      pooled_w: {type: int, default: 1, min: 1, doc: "The number of bins across."}
      part_size: {type: int, default: 1, min: 1, doc: "The number of shifts down and across."}
      sample_per_part: {type: int, default: 1, min: 1, doc: "The places down and across a bin."}
    inputs: >-
      NCHW images; regions of shape (R, 5), each the index of its image and then left, top, right and bottom; and
      shifts of shape (R, 2, part_size, part_size), across and then down.
    outputs: R images of bins, and how many of each bin's places were inside the image.

  NMSKeep:
    doc: Keeps each box in turn, unless it overlaps one that has been kept.
    params:
      iou_thresh: {type: float, default: 0.0, doc: "The most that the intersection may be, as a share of the union."}
      max_output: {type: int, default: 0, min: 0, doc: "The most boxes to keep."}
    inputs: Boxes of shape (N, count, 4), best first, each as left, top, right and bottom.
    outputs: >-
      The int32 indices of those kept, of shape (N, max_output), with the last repeated; and how many each line has.

  # Sequences

  RNNCell:
    doc: >-
      Takes one step of a simple recurrent network: f(x @ w_x.T + b_x + h @ w_h.T + b_h).
    params:
      nonlineMode: {type: RecurrentActivation, default: IDENTITY, doc: "The function that gives the new state."}
    inputs: x, of shape (N, features); w_x; b_x; the state h, of shape (N, size); w_h; and b_h.
    outputs: The new state.

  LSTMCell:
    doc: Takes one step of an LSTM. Its gates are in the order input, forget, candidate, output.
    inputs: As for RNNCell, with 4 * size rows in the weights, and then the cell state.
    outputs: >-
      The new hidden state, the new cell state, and the gates before their activation, as an array of (4, N, size)
      that is reshaped to (N, 4 * size).

  RNN:
    doc: Runs layers of RNNCell along a sequence.
    params:
      num_layers: {type: int, default: 1, min: 1, doc: "The number of layers."}
      bidirectional: {type: bool, default: false, doc: "Whether each layer also runs backwards."}
      bias: {type: bool, default: true, doc: "Whether the cells have biases."}
      hidden_size: {type: int, default: 128, min: 1, doc: "The size of a state."}
      dropout: {type: float, default: 0.0, doc: "It has no effect, as in MegEngine on a CPU."}
      nonlineMode: {type: RecurrentActivation, default: IDENTITY, doc: "The function that gives the new state."}
      fwd_mode: {type: FwdMode, default: TRAINING, doc: "Accepted for compatibility; it has no effect."}
    inputs: >-
      x, of shape (length, N, features); the first states, of shape (layers * directions, N, hidden_size); and the
      weights in one array, with w_x, w_h, b_x and b_h for each layer and direction in turn.
    outputs: >-
      The last layer's states, of shape (length, N, directions * hidden_size); each cell's last state; and an empty
      array.

  LSTM:
    doc: Runs layers of LSTMCell along a sequence.
    params:
      num_layers: {type: int, default: 1, min: 1, doc: "The number of layers."}
      bidirectional: {type: bool, default: false, doc: "Whether each layer also runs backwards."}
      bias: {type: bool, default: true, doc: "Whether the cells have biases."}
      hidden_size: {type: int, default: 128, min: 1, doc: "The size of a state."}
      proj_size: {type: int, default: 0, min: 0, doc: "It must be 0."}
      dropout: {type: float, default: 0.0, doc: "It has no effect, as in MegEngine on a CPU."}
      fwd_mode: {type: FwdMode, default: TRAINING, doc: "Accepted for compatibility; it has no effect."}
    inputs: x, the first hidden states, the first cell states, and the weights, as for RNN.
    outputs: The last layer's hidden states; each cell's last hidden state and last cell state; and an empty array.

  MultiHeadAttn:
    doc: Projects queries, keys and values, lets each head attend, and projects the result.
    params:
      num_heads: {type: int, default: 1, min: 1, doc: "The number of heads."}
      embeding_size: {type: int, default: 0, min: 0, doc: "The features of a query."}
      k_size: {type: int, default: 0, min: 0, doc: "The features of a key."}
      v_size: {type: int, default: 0, min: 0, doc: "The features of a value."}
      qproj_size: {type: int, default: 0, min: 0, doc: "The size of the projected queries over all heads, or 0 for no projection."}
      kproj_size: {type: int, default: 0, min: 0, doc: "The size of the projected keys over all heads, or 0 for no projection."}
      vproj_size: {type: int, default: 0, min: 0, doc: "The size of the projected values over all heads, or 0 for no projection."}
      oproj_size: {type: int, default: 0, min: 0, doc: "The size of the projected output, or 0 for no projection."}
      qbias: {type: bool, default: false, doc: "Whether the projection of the queries has a bias."}
      kbias: {type: bool, default: false, doc: "Whether the projection of the keys has a bias."}
      vbias: {type: bool, default: false, doc: "Whether the projection of the values has a bias."}
      obias: {type: bool, default: false, doc: "Whether the projection of the output has a bias."}
      sm_scaler: {type: float, default: 1.0, doc: "What the scores are multiplied by."}
      input_order: {type: int, default: 0, min: 0, doc: "It must be 0."}
      attn_mask_type: {type: AttnMaskType, default: NO_MASK, doc: "What is added to the scores."}
      tensor_combination_type: {type: TensorCombinationType, default: NONE, doc: "Which further inputs there are."}
      add_zero_attn: {type: bool, default: false, doc: "Whether a key and a value of zeros come last."}
      need_weights: {type: bool, default: false, doc: "Whether to give the keys' shares."}
      reslink: {type: bool, default: false, doc: "Whether to add the queries to the output."}
      training: {type: bool, default: true, doc: "Whether to apply Dropout."}
      seed: {type: uint64, default: 0, doc: "As for Dropout."}
      attn_prob: {type: float, default: 0.0, doc: "The chance that a share is dropped."}
      out_prob: {type: float, default: 0.0, doc: "The chance that an element of the output is dropped."}
      handle: {type: uint64, default: 0, doc: "As for Dropout."}
    inputs: >-
      The queries, keys and values, each of shape (N, length, features); the weights in one array, with the four
      matrices as (from, to) and then their biases; optionally a mask to add, of shape (queries, keys) or (N *
      heads, queries, keys); and optionally bias_k and bias_v, a further projected key and value of shape (1, 1,
      size).
    outputs: >-
      The output; the shares, of shape (N * heads, queries, keys), or else an empty array; and two empty arrays.
