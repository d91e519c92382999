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
# uint64, float, bool, str, dtype, comp_node, ufunc, "list[int]", or "list[tuple[...]]" of ints and bools.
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
      LT, LEQ and EQ give 0 or 1 in the inputs' dtype; ElemwiseMultiType gives bools. Unless an operand is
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
    inputs: A stack of real square matrices.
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
    doc: Multiplies two matrices.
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
    doc: Applies an operator to Python numbers. It raises where Python would, and never wraps.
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
    doc: Passes an array on, but raises unless a condition holds everywhere.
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
      axes: {type: "list[int]", default: [], min: 0, doc: "The axes, which stay with length 1."}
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
    doc: Finds the true elements of an array.
    inputs: One bool array.
    outputs: Their int64 positions in the flattened array. The length depends on the data.

  UfuncAt:
    doc: Folds values into indexed elements one at a time, as a binary ufunc's `at` does.
    params:
      ufunc: {type: ufunc, doc: "The ufunc."}
      items: {type: "list[tuple[int, bool, bool, bool, bool]]", default: [], doc: "As for IndexingMultiAxisVec."}
    inputs: x, the values, and then the indices and bounds.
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
    inputs: The vectors x and w, both float32 or both float64; the integer start; and the number of elements.
    outputs: One vector.

  Bits:
    doc: Packs each row of eight bools into a byte, or unpacks each byte into a row.
    params:
      unpack: {type: bool, default: false, doc: "Whether to unpack."}
      little: {type: bool, default: false, doc: "Whether a row starts with the lowest bit."}
    inputs: A bool array whose last axis has length 8, or a uint8 array.
    outputs: A uint8 array without that axis, or with it.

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
