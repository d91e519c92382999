# The one place where gradients are written. docs/backward-schema.md describes the format.
# Check it with `python -m tools.generate_gradients`.
#
# `out` is the forward result and `g` its gradient. A formula need not undo broadcasting or cast its result.
# The gradient of a complex z = x + iy is df/dx - i df/dy here, so a holomorphic function needs no second formula.

# Arithmetic

Ufunc(add), Elemwise(ADD):
  forward: x, y
  composite: {x: g, y: g}
  no_need_buffer: [x, y]
  inplace: {x: g}
Ufunc(subtract), Elemwise(SUB):
  forward: x, y
  composite: {x: g, y: -g}
  no_need_buffer: [x, y]
  inplace: {x: g}
Ufunc(multiply), Elemwise(MUL):
  forward: x, y
  composite: {x: g * y, y: g * x}
Ufunc(divide), Elemwise(TRUE_DIV):
  forward: x, y
  let: {quotient: g / y}
  composite: {x: quotient, y: -quotient * out}  # Reuses out, since y * y overflows early.
  no_need_buffer: [x]
Ufunc(negative), Elemwise(NEGATE):
  composite: {x: -g}
Ufunc(conjugate):
  composite: {x: conjugated(g)}
  no_need_buffer: [x]
ComplexPart:
  composite:
    x: g * -1j if imaginary else g
  no_need_buffer: [x]
Ufunc(positive), Identity, Copy, TypeCvt, Expect:
  composite: {x: g}
  no_need_buffer: [x]
  inplace: {x: g}
Ufunc(reciprocal):
  composite: {x: -g * out * out}
Ufunc(square), Elemwise(SQUARE):
  composite: {x: g * (2 * x)}
Ufunc(sqrt), Elemwise(SQRT):
  composite: {x: g * 0.5 / out}
Ufunc(cbrt):
  composite: {x: g / (3 * out * out)}
Ufunc(power), Ufunc(float_power), Elemwise(POW):
  forward: x, y
  composite:
    x: power_by_base(g, x, y)
    y: g * out * np.log(nonzero(x))  # 0 ** y is flat in y.
Ufunc(hypot):  # 0 at the origin, as for abs.
  forward: x, y
  composite: {x: g * (x / nonzero(out)), y: g * (y / nonzero(out))}
Ufunc(remainder):
  forward: x, y
  composite: {x: g, y: -g * (x // y)}
Ufunc(fmod), Elemwise(MOD):
  forward: x, y
  composite: {x: g, y: -g * np.rint((x - out) / y)}  # trunc(x / y) is one too many if x / y rounds up.
Ufunc(divmod):
  forward: x, y -> quotient, rest
  composite: {x: g_rest, y: None if g_rest is None else -g_rest * quotient}
Ufunc(modf):
  forward: x -> fraction, whole
  composite: {x: g_fraction}
Ufunc(frexp):
  forward: x -> mantissa, exponent
  composite:
    x: np.ldexp(g_mantissa, -exponent)
Ufunc(ldexp):
  forward: x, exponent
  keep_dtype: [exponent]
  composite:
    x: np.ldexp(g, exponent)
Ufunc(nextafter):
  forward: x, towards
  composite: {x: g}
Ufunc(deg2rad), Ufunc(radians):
  composite: {x: g * (math.pi / 180)}
Ufunc(rad2deg), Ufunc(degrees):
  composite: {x: g * (180 / math.pi)}
Elemwise(FUSE_MUL_ADD3):
  forward: a, b, c
  composite: {a: g * b, b: g * a, c: g}
Elemwise(FUSE_MUL_ADD4):
  forward: a, b, c, d
  composite: {a: g * b, b: g * a, c: g * d, d: g * c}

# Signs and selections. Only Where, fmax and fmin leave elements unused: past the others, 0 * inf stays NaN.

Where:
  forward: condition, x, y
  let:
    mask: cast(condition, bool)
  composite:
    x: Masked(g, mask)
    y: Masked(g, ~mask)
  no_need_buffer: [x, y]
Ufunc(absolute), Ufunc(fabs), Elemwise(ABS):  # 0 at 0.
  keep_dtype: [x]
  composite: {x: g * conjugated(np.sign(x))}
Ufunc(sign), Elemwise(SIGN):
  keep_dtype: [x]
  composite:
    x: by_phase(g * out, x) if np.iscomplexobj(x) else None
Ufunc(copysign):
  forward: x, y
  composite: {x: g * np.sign(x) * np.sign(out)}
Ufunc(heaviside):
  forward: x, at_zero
  composite:
    at_zero: only(x == 0, g)
Ufunc(maximum), Elemwise(MAX):
  forward: x, y
  composite:
    x: share(g, x > y, x == y)
    y: share(g, y > x, x == y)
Ufunc(minimum), Elemwise(MIN):
  forward: x, y
  composite:
    x: share(g, x < y, x == y)
    y: share(g, y < x, x == y)
Ufunc(fmax), Ufunc(fmin):
  forward: x, y
  composite:
    x: Masked(share(g, x == out, x == y), x == x)
    y: Masked(share(g, y == out, x == y), y == y)
Elemwise(CLIP):  # As minimum(maximum(x, low), high).
  forward: x, low, high
  let:
    raised: np.maximum(x, low)
    inner: share(g, raised < high, raised == high)
  composite:
    x: share(inner, x > low, x == low)
    low: share(inner, low > x, x == low)
    high: share(g, high < raised, raised == high)
Elemwise(SWITCH_GT0):
  forward: x, y
  composite:
    y: only(x > 0, g)
Elemwise(COND_LEQ_MOV):
  forward: x, y, z
  composite:
    z: only(x <= y, g)
Elemwise(COND_LT_MOV):
  forward: x, y, z
  composite:
    z: only(x < y, g)
Require, RequireInRange:
  forward: x, condition
  composite: {x: g}

# Exponentials and logarithms

Ufunc(exp), Elemwise(EXP):
  composite: {x: g * out}
  no_need_buffer: [x]
Ufunc(special.exp10):
  composite: {x: g * out * math.log(10)}
Ufunc(exp2), Ufunc(special.exp2):
  composite: {x: g * out * math.log(2)}
Ufunc(expm1), Ufunc(special.expm1), Elemwise(EXPM1):
  composite: {x: g * np.exp(x)}  # out + 1 cancels for negative x.
Ufunc(log), Elemwise(LOG):
  composite: {x: g / x}
Ufunc(log2):
  composite: {x: g * (1 / math.log(2)) / x}
Ufunc(log10):
  composite: {x: g * (1 / math.log(10)) / x}
Ufunc(log1p), Ufunc(special.log1p), Elemwise(LOG1P):
  composite: {x: g / (1 + x)}
Ufunc(logaddexp), Elemwise(LOG_SUM_EXP):  # exp(x - out) loses digits as the operands grow.
  forward: x, y
  composite:
    x: g * sigmoid(lead(x, y))
    y: g * sigmoid(lead(y, x))
Ufunc(logaddexp2):
  forward: x, y
  composite:
    x: g * sigmoid(lead(x, y) * math.log(2))
    y: g * sigmoid(lead(y, x) * math.log(2))

# Trigonometric and hyperbolic functions

Ufunc(sin), Elemwise(SIN):
  composite: {x: g * np.cos(x)}
Ufunc(cos), Elemwise(COS):
  composite: {x: -g * np.sin(x)}
Ufunc(tan), Elemwise(TAN):
  composite: {x: g * (1 + out * out)}
Ufunc(arcsin), Elemwise(ASIN):
  composite: {x: g / np.sqrt((1 - x) * (1 + x))}
Ufunc(arccos), Elemwise(ACOS):
  composite: {x: -g / np.sqrt((1 - x) * (1 + x))}
Ufunc(arctan):
  composite: {x: g / (1 + x * x)}
Ufunc(arctan2), Elemwise(ATAN2):
  forward: y, x
  let:
    radius: np.hypot(x, y)
  composite: {y: g * (x / radius) / radius, x: -g * (y / radius) / radius}
Ufunc(sinh), Elemwise(SINH):
  composite: {x: g * np.cosh(x)}
Ufunc(cosh), Elemwise(COSH):
  composite: {x: g * np.sinh(x)}
Ufunc(tanh), Elemwise(TANH):
  composite: {x: g * ((1 - out) * (1 + out))}
  no_need_buffer: [x]
Ufunc(arcsinh), Elemwise(ASINH):
  composite:
    x: g / np.sqrt(1 + x * x) if np.iscomplexobj(x) else Elemwise("asinh_grad")(x, g)
Ufunc(arccosh), Elemwise(ACOSH):
  composite:
    x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)) if np.iscomplexobj(x) else Elemwise("acosh_grad")(x, g)
Ufunc(arctanh), Elemwise(ATANH):
  composite:
    x: g / ((1 - x) * (1 + x))

# Special functions

Ufunc(special.erf), Elemwise(ERF):
  composite: {x: g * (2 / math.sqrt(math.pi)) * np.exp(-x * x)}
Ufunc(special.erfc), Elemwise(ERFC):
  composite: {x: g * (-2 / math.sqrt(math.pi)) * np.exp(-x * x)}
Ufunc(special.erfcx):
  composite: {x: g * (2 * x * out - 2 / math.sqrt(math.pi))}
Ufunc(special.erfinv), Elemwise(ERFINV):
  composite: {x: g * (math.sqrt(math.pi) / 2) * np.exp(out * out)}
Ufunc(special.erfcinv), Elemwise(ERFCINV):
  composite: {x: g * (-math.sqrt(math.pi) / 2) * np.exp(out * out)}
Ufunc(special.expit), Elemwise(SIGMOID):
  invoke: Elemwise("sigmoid_grad")(out, g)
  no_need_buffer: [x]
Ufunc(special.logit):
  composite: {x: g / (x * (1 - x))}
Ufunc(special.log_expit), Elemwise(LOGSIGMOID):
  composite: {x: g * sigmoid(-x)}
Ufunc(special.gammaln), Ufunc(special.loggamma):
  composite: {x: g * special.psi(x)}
Ufunc(special.psi):  # Also called digamma.
  composite:
    x: refuse(op, "it has no rule for complex numbers") if np.iscomplexobj(x) else g * special.zeta(2, x)
Ufunc(special.zeta):
  forward: s, q
  keep_dtype: [q]
  composite:
    s: g * by_differences(op, [s, q], 0, np.minimum(abs(s - 1), 1 / (1 + abs(np.log(q)))))
    q: -g * s * special.zeta(s + 1, q)
Ufunc(special.riemann_zeta):
  composite:
    x: g * by_differences(op, [x], 0, np.minimum(abs(x - 1), 1))
Ufunc(special.gamma):
  composite: {x: g * out * special.psi(x)}
Ufunc(special.rgamma):
  composite:
    x: g * np.where(x > 0, -out * special.psi(x), reflected_rgamma_slope(x, special.gamma(1 - x), special.psi(1 - x)))
Ufunc(special.beta):
  forward: a, b
  let: {both: special.psi(a + b)}
  composite: {a: g * out * (special.psi(a) - both), b: g * out * (special.psi(b) - both)}
Ufunc(special.poch):
  forward: z, m
  let:
    at_pole: -special.gamma(z + m) * reflected_rgamma_slope(z, special.gamma(1 - z), special.psi(1 - z))
  composite:
    z: g * (out * special.psi(z + m) - np.where(is_pole(z), at_pole, out * special.psi(z)))
    m: g * out * special.psi(z + m)
Ufunc(special.binom):
  forward: n, k
  let:
    slope: reflected_rgamma_slope(n - k + 1, special.gamma(k - n), special.psi(k - n))
    at_pole: -special.gamma(n + 1) * special.rgamma(k + 1) * slope
    rest: np.where(is_pole(n - k + 1), at_pole, out * special.psi(n - k + 1))
  composite: {n: g * (out * special.psi(n + 1) - rest), k: g * (rest - out * special.psi(k + 1))}
Ufunc(special.gammainc):
  forward: a, x
  composite:
    a: g * by_differences(op, [a, x], 0, scale_of_shape(a, x / np.maximum(a, 1)))
    x: g * np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))
Ufunc(special.gammaincc):
  forward: a, x
  composite:
    a: g * by_differences(op, [a, x], 0, scale_of_shape(a, x / np.maximum(a, 1)))
    x: -g * np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))
Ufunc(special.betainc):
  forward: a, b, x
  composite:
    a: g * by_differences(op, [a, b, x], 0, scale_of_shape(a, x * (a + b) / a))
    b: g * by_differences(op, [a, b, x], 1, scale_of_shape(b, (1 - x) * (a + b) / b))
    x: g * np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))
Ufunc(special.hyp1f1):
  forward: a, b, x
  keep_dtype: [a, b]
  composite:
    a: g * by_differences(op, [a, b, x], 0, 1 / (1 + np.log1p(abs(x))))
    b: g * by_differences(op, [a, b, x], 1, distance_from_poles(b) / (1 + np.log1p(abs(x))))
    x: g * (a / b) * op(a + 1, b + 1, x)
Ufunc(special.hyp2f1):
  forward: a, b, c, x
  keep_dtype: [a, b, c]
  let:
    scale: 1 / (1 + abs(np.log(abs(1 - x) + 1e-16)))
  composite:
    a: g * by_differences(op, [a, b, c, x], 0, scale)
    b: g * by_differences(op, [a, b, c, x], 1, scale)
    c: g * by_differences(op, [a, b, c, x], 2, distance_from_poles(c) * scale)
    x: g * (a * b / c) * op(a + 1, b + 1, c + 1, x)
Ufunc(special.entr):
  composite: {x: -g * (np.log(x) + 1)}
Ufunc(special.rel_entr):
  forward: x, y
  composite:
    x: g * (np.log(x / y) + 1)
    y: -g * x / np.where((x == 0) & (y == 0), 1, y)
Ufunc(special.kl_div):
  forward: x, y
  composite:
    x: g * np.log(x / y)
    y: g * (1 - x / np.where((x == 0) & (y == 0), 1, y))
Ufunc(special.xlog1py):
  forward: x, y
  composite:
    x: g * np.log1p(y)
    y: g * x / np.where((x == 0) & (y == -1), 1, 1 + y)
Ufunc(special.boxcox):
  forward: x, power
  composite:
    x: g * x ** (power - 1)
    power: g * by_differences(op, [x, power], 1, 1 / (1 + abs(np.log(x))))
Ufunc(special.boxcox1p):
  forward: x, power
  composite:
    x: g * (1 + x) ** (power - 1)
    power: g * by_differences(op, [x, power], 1, 1 / (1 + abs(np.log1p(x))))
Ufunc(special.owens_t):
  forward: h, a
  composite:
    h: g * (-0.5 / math.sqrt(2 * math.pi)) * np.exp(-0.5 * h * h) * special.erf(a * h * math.sqrt(0.5))
    a: g * np.exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a))
Ufunc(special.ndtri):
  composite: {x: g * math.sqrt(2 * math.pi) * np.exp(0.5 * out * out)}
Ufunc(special.erfi):
  composite: {x: g * (2 / math.sqrt(math.pi)) * np.exp(x * x)}
Ufunc(special.dawsn):
  composite: {x: g * (1 - 2 * x * out)}
Ufunc(special.wofz):
  composite: {x: g * (2j / math.sqrt(math.pi) - 2 * x * out)}
Ufunc(special.exp1):
  composite: {x: -g * np.exp(-x) / x}
Ufunc(special.expi):
  composite: {x: g * np.exp(x) / x}
Ufunc(special.expn):
  forward: n, x
  keep_dtype: [n]
  composite:
    n: refuse(op, "its order is an integer")
    x: -g * np.where(n == 0, out * (1 + 1 / x), op(np.maximum(n, 1) - 1, x))
Ufunc(special.spence):
  composite:
    x: g * np.where(x == 1, (x - 3) / 2, np.log(x) / (1 - x))
Ufunc(special.sici):
  forward: x -> sine, cosine
  composite:
    x: weighted([g_sine, g_cosine], [np.sinc(x / math.pi), np.cos(x) / x])
Ufunc(special.fresnel):
  forward: x -> sine, cosine
  let: {angle: math.pi / 2 * x * x}
  composite:
    x: weighted([g_sine, g_cosine], [np.sin(angle), np.cos(angle)])
Ufunc(special.airy):
  forward: x -> ai, ai_slope, bi, bi_slope
  composite:
    x: weighted([g_ai, g_ai_slope, g_bi, g_bi_slope], [ai_slope, x * ai, bi_slope, x * bi])
Ufunc(special.j0):
  composite: {x: -g * special.j1(x)}
Ufunc(special.y0):
  composite: {x: -g * special.y1(x)}
Ufunc(special.i0):
  composite: {x: g * special.i1(x)}
Ufunc(special.k0):
  composite: {x: -g * special.k1(x)}
Ufunc(special.j1):
  composite:
    x: g * (special.j0(x) - np.where(x == 0, 0.5, out / x))
Ufunc(special.y1):
  composite: {x: g * (special.y0(x) - out / x)}
Ufunc(special.i1):
  composite:
    x: g * (special.i0(x) - np.where(x == 0, 0.5, out / x))
Ufunc(special.k1):
  composite: {x: -g * (special.k0(x) + out / x)}
Ufunc(special.i0e):
  composite: {x: g * (special.i1e(x) - np.sign(x) * out)}
Ufunc(special.i1e):
  composite:
    x: g * (special.i0e(x) - np.sign(x) * out - np.where(x == 0, 0.5, out / x))
Ufunc(special.k0e):
  composite: {x: g * (out - special.k1e(x))}
Ufunc(special.k1e):
  composite: {x: g * (out - special.k0e(x) - out / x)}
Ufunc(special.jv), Ufunc(special.yv):
  forward: order, x
  keep_dtype: [order]
  composite:
    order: refuse(op, "only its second argument has a gradient rule")
    x: g * 0.5 * (op(order - 1.0, x) - op(order + 1.0, x))
Ufunc(special.iv):
  forward: order, x
  keep_dtype: [order]
  composite:
    order: refuse(op, "only its second argument has a gradient rule")
    x: g * 0.5 * (op(order - 1.0, x) + op(order + 1.0, x))
Ufunc(special.kv):
  forward: order, x
  keep_dtype: [order]
  composite:
    order: refuse(op, "only its second argument has a gradient rule")
    x: g * -0.5 * (op(order - 1.0, x) + op(order + 1.0, x))
Ufunc(special.gammasgn):
  zero: it is constant between its steps
Ufunc(special.betaln):
  forward: a, b
  let: {both: special.psi(a + b)}
  composite: {a: g * (special.psi(a) - both), b: g * (special.psi(b) - both)}
Ufunc(special.xlogy):
  forward: x, y
  composite:
    x: g * np.log(y)
    y: g * x / np.where((x == 0) & (y == 0), 1, y)  # Flat in y where x is 0.
Ufunc(special.ndtr):
  composite: {x: g * (1 / math.sqrt(2 * math.pi)) * np.exp(-0.5 * x * x)}
Ufunc(special.log_ndtr):
  let:
    left: 2 / special.erfcx(x * -math.sqrt(0.5))  # The other form cancels in the left tail.
    right: np.exp(-0.5 * x * x - out)
  composite:
    x: g * (1 / math.sqrt(2 * math.pi)) * np.where(x < 0, left, right)

# Activations. At a corner, relu and its relatives take the slope of the flat side.

Elemwise(RELU):
  invoke: Elemwise("switch_gt0")(out, g)
  no_need_buffer: [x]
Elemwise(RELU6):
  invoke: Elemwise("relu6_grad")(x, g)
Elemwise(PRELU):
  forward: x, slope
  composite:
    x: Elemwise("prelu_grad")(x, g, slope)
    slope: only(x < 0, g * x)
Elemwise(HSIGMOID):
  invoke: Elemwise("hsigmoid_grad")(x, g)
Elemwise(SILU):
  invoke: Elemwise("silu_grad")(x, g)
Elemwise(H_SWISH):
  invoke: Elemwise("h_swish_grad")(x, g)
Elemwise(GELU):
  invoke: Elemwise("gelu_grad")(x, g)
Elemwise(SOFTPLUS):
  invoke: Elemwise("softplus_grad")(x, g)
Elemwise(FAST_TANH):
  invoke: Elemwise("fast_tanh_grad")(x, g)
Elemwise(FUSE_ADD_RELU):
  forward: x, y
  let:
    both: only(out > 0, g)
  composite: {x: both, y: both}
Elemwise(FUSE_ADD_SIGMOID):
  forward: x, y
  let: {both: g * out * (1 - out)}
  composite: {x: both, y: both}
Elemwise(FUSE_ADD_TANH):
  forward: x, y
  let: {both: g * ((1 - out) * (1 + out))}
  composite: {x: both, y: both}
Elemwise(FUSE_ADD_H_SWISH):
  forward: x, y
  let:
    both: Elemwise("h_swish_grad")(x + y, g)
  composite: {x: both, y: both}

# The gradient modes. Each is linear in dy, so it is its own gradient there.

Elemwise(ABS_GRAD), Elemwise(RELU6_GRAD), Elemwise(HSIGMOID_GRAD):
  forward: x, dy
  composite:
    dy: op(x, g)
Elemwise(PRELU_GRAD):
  forward: x, dy, slope
  composite:
    dy: op(x, g, slope)
    slope: only(x < 0, g * dy)
Elemwise(SIGMOID_GRAD):
  forward: y, dy
  composite:
    y: g * dy * (1 - 2 * y)
    dy: op(y, g)
Elemwise(TANH_GRAD):
  forward: y, dy
  composite:
    y: g * dy * (-2 * y)
    dy: op(y, g)
Elemwise(SILU_GRAD):
  forward: x, dy
  let: {up: sigmoid(x), down: sigmoid(-x)}
  composite:
    x: g * dy * up * down * (2 + x * (down - up))
    dy: op(x, g)
Elemwise(H_SWISH_GRAD):
  forward: x, dy
  composite:
    x: only(abs(x) <= 3, g * dy / 3)
    dy: op(x, g)
Elemwise(GELU_GRAD):
  forward: x, dy
  let:
    square: np.minimum(x * x, 1600)  # Past this the density is exactly 0.
  composite:
    x: g * dy * (1 / math.sqrt(2 * math.pi)) * np.exp(-0.5 * square) * (2 - square)
    dy: op(x, g)
Elemwise(SOFTPLUS_GRAD):
  forward: x, dy
  composite:
    x: g * out * sigmoid(-x)
    dy: op(x, g)
Elemwise(FAST_TANH_GRAD):
  forward: x, dy
  let: {inverse: 1 / (x * x + 3)}
  composite:
    x: g * dy * (4 * inverse - 1 / 3) * (-16 * x * inverse * inverse)
    dy: op(x, g)
Elemwise(ASINH_GRAD):
  forward: x, dy
  composite:
    x: -g * out * x / (1 + x * x)
    dy: op(x, g)
Elemwise(ACOSH_GRAD):
  forward: x, dy
  composite:
    x: -g * out * (x / (x - 1)) / (x + 1)
    dy: op(x, g)
Elemwise(ATANH_GRAD):
  forward: x, dy
  composite:
    x: g * out * (2 * x) / ((1 - x) * (1 + x))
    dy: op(x, g)

# Reductions

Fold(add):
  composite:
    x: spread(g, x)
  no_need_buffer: [x]
Fold(multiply):
  composite:
    x: times_other_factors(g, x)
Fold(maximum), Fold(minimum):
  composite:
    x: shared_by_ties(g, x, out)
Fold(fmax), Fold(fmin):
  composite:
    x: Masked(shared_by_ties(g, x, out), x == x)
Fold(logaddexp):
  composite: {x: g * np.exp(x - out)}
Fold(logaddexp2):
  composite: {x: g * np.exp2(x - out)}
Fold(hypot):
  composite: {x: g * (x / nonzero(out))}
Fold:
  no_gradient: only add, multiply, hypot, the logaddexps, maxima and minima have a rule for reducing
Reduce(SUM):
  forward: x, *shape
  composite:
    x: spread(aligned(op, g), x)
  no_need_buffer: [x]
Reduce(MEAN):
  forward: x, *shape
  composite:
    x: spread(averaged(aligned(op, g), x), x)
  no_need_buffer: [x]
Reduce(SUM_SQR):
  forward: x, *shape
  composite:
    x: aligned(op, 2 * g) * x
Reduce(PRODUCT):
  forward: x, *shape
  composite:
    x: times_other_factors(aligned(op, g), x)
Reduce(MAX), Reduce(MIN):
  forward: x, *shape
  composite:
    x: shared_by_ties(aligned(op, g), x, aligned(op, out), mode)
Scan(add):
  composite:
    x: np.flip(op(np.flip(g, axis)), axis)
  no_need_buffer: [x]
Scan:
  composite:
    x: scanned_back(op, g, x, out)
Softmax:
  composite:
    x: out * (g - np.sum(g * out, axis, keepdims=True))
  no_need_buffer: [x]
LayerNorm:
  forward: x, *scaling -> y, mean, scale
  outputs: [x, "scaling[len(scaling)]"]
  let:
    normalized: (x - per_row(op, mean)) * per_row(op, scale)
  composite:
    x: layer_norm_by_input(op, [g_y, g_mean, g_scale], normalized, scale, scaling)
    scaling: "[None if g_y is None else g_y * normalized, g_y]"
BatchNorm:
  forward: x, weight, shift, *running -> *results
  outputs: [x, weight, shift, "running[len(running)]"]
  let:
    normalized: (with_four_axes(x) - results[-4]) * results[-3]
    seeds: (*g_results[:-1], with_four_axes(g_results[-1]))
  composite:
    x: with_axes_of(batch_norm_by_input(op, seeds, normalized, results[-3], weight), x)
    weight: None if seeds[-1] is None else seeds[-1] * normalized
    shift: seeds[-1]
    running: batch_norm_by_running(op, seeds, normalized, results[-3], weight)
Convolution:
  forward: x, w
  composite:
    x: convolved_back(op, w, g, x)
    w: correlated(op, x, g, w)
ConvolutionBackwardData:
  forward: w, dy, *target
  composite:
    w: correlated(op, g, dy, w)
    dy: convolved(op, g, w)
ConvolutionBackwardFilter:
  forward: x, dy, target
  composite:
    x: convolved_back(op, g, dy, x)
    dy: convolved(op, x, g)
Pooling, AdaptivePooling:
  forward: x, *target
  composite:
    x: unpooled(op, x, out, g)
PoolingDerivative:
  forward: x, y, v
  composite:
    v: transpose_of(op)(x, y, g)
Sort:
  forward: x, *places
  composite:
    x: unsorted(g, x, axis, places)

# Shapes

Reshape, AddAxis, RemoveAxis:
  forward: x, *target
  composite:
    x: reshaped_like(g, x)
  no_need_buffer: [x]
  inplace: {x: g}
Broadcast:
  forward: x, *target
  composite: {x: g}
  no_need_buffer: [x]
Dimshuffle:
  composite:
    x: unshuffled(g, pattern, x)
  no_need_buffer: [x]
Concat:
  forward: "*pieces"
  args: [pieces, g, int axis]
  outputs: ["pieces[len(pieces)]"]
  invoke: Split(axis)(g, *lengths_in(g, pieces, axis))
  no_need_buffer: [pieces]
Split:
  forward: x, *lengths -> *pieces
  invoke: Concat(axis)(*or_zeros(g_pieces, pieces))
  no_need_buffer: [x, pieces]
Windows:
  composite:
    x: reshaped_like(OverlapAdd(axis % x.ndim)(g), x)
  no_need_buffer: [x]
Correlate:
  forward: x, w, start, count
  composite:
    x: op(g, w[::-1], 1 - w.shape[0] - np.int64(1) * start, x.shape[0])
    w: op(x, g, start, w.shape[0])
OverlapAdd:
  composite:
    x: windows_like(g, axis, x)
  no_need_buffer: [x]

# Indexing

Subtensor:
  forward: x, *bounds
  composite:
    x: added_to_slice(op, g, bounds)
  no_need_buffer: [x]
IndexingMultiAxisVec:
  forward: x, *bounds
  composite:
    x: Added(IndexingIncrMultiAxisVec(items), (g, *bounds))
  no_need_buffer: [x]
SetSubtensor:
  forward: x, values, *bounds
  composite:
    x: op(g, 0, *bounds)
    values: Subtensor(items)(g, *bounds)
  no_need_buffer: [x, values]
  inplace: {x: g}
IncrSubtensor:
  forward: x, values, *bounds
  composite:
    x: g
    values: Subtensor(items)(g, *bounds)
  no_need_buffer: [x, values]
  inplace: {x: g}
IndexingSetMultiAxisVec:
  forward: x, values, *bounds
  composite:
    x: op(g, unused(), *bounds)
    values: last_writes(op, g, bounds)
  no_need_buffer: [x, values]
  inplace: {x: g}
IndexingIncrMultiAxisVec, UfuncAt(add):
  forward: x, values, *bounds
  composite:
    x: g
    values: picked(op, g, bounds)
  no_need_buffer: [x, values]
  inplace: {x: g}
UfuncAt(subtract):
  forward: x, values, *bounds
  composite:
    x: g
    values: -picked(op, g, bounds)
UfuncAt(multiply):
  forward: x, values, *bounds
  composite:
    x: op(g, values, *bounds)
    values: picked(op, g * x, bounds) * other_factors_at(op, values, x, bounds)
UfuncAt(divide):
  forward: x, values, *bounds
  composite:
    x: op(g, values, *bounds)
    values: -picked(op, g * out, bounds) / values
UfuncAt(maximum), UfuncAt(minimum), UfuncAt(fmax), UfuncAt(fmin):
  forward: x, values, *bounds
  let:
    kept: x == out
    taken: promoted(values, out) == picked(op, out, bounds)
    shares: shared_at(op, g, kept, taken, bounds)
  composite:
    x: only(kept, shares)
    values: only(taken, picked(op, shares, bounds))
UfuncAt(logaddexp):
  forward: x, values, *bounds
  composite:
    x: g * np.exp(lead(x, out))
    values: picked(op, g, bounds) * np.exp(values - picked(op, out, bounds))
UfuncAt:
  no_gradient: only add, subtract, multiply, divide, logaddexp, maxima and minima have a rule for `at`

# Selection and order

IndexingOneHot:
  forward: x, index
  composite:
    x: added_along(g, AddAxis([axis])(index), axis)
  no_need_buffer: [x]
IndexingSetOneHot:
  forward: x, index, values
  composite:
    x: op(g, index, unused())
    values: IndexingOneHot(axis)(g, index)
  no_need_buffer: [x, values]
CondTake:
  forward: x, mask -> values, positions
  composite:
    x: placed_in_flat(g_values, positions, x)
  no_need_buffer: [x]
Argsort:
  forward: x -> values, positions
  composite:
    x: added_along(g_values, positions, -1)
  no_need_buffer: [x]
TopK(KTH_ONLY):
  forward: x, k
  let:
    positions: TopK("value_idx_sorted")(x, k)[1]
  composite:
    x: added_along(g[..., None], positions[..., -1:], -1)
TopK:
  forward: x, k -> values, positions
  composite:
    x: added_along(g_values, positions, -1)
  no_need_buffer: [x]
Cumsum:
  invoke: Cumsum(axis, exclusive, not reverse)(g)
  no_need_buffer: [x]
Padding:
  composite:
    x: unpadded(op, g, x)
  no_need_buffer: [x]
Linspace:
  forward: start, stop, count
  composite:
    start: np.sum(g * op(np.float64(1), 0, count))
    stop: np.sum(g * op(0, np.float64(1), count))
  no_need_buffer: [start, stop]
Argmax, Argmin, SearchSorted:
  no_gradient: it gives integers
Eye:
  no_gradient: it takes integers

# Linear algebra

MatrixInverse:
  composite: {x: -(out.mT @ g @ out.mT)}
  no_need_buffer: [x]
Solve:
  forward: a, b
  let:
    by_b: op(a.mT, g)
  composite: {a: -(by_b @ out.mT), b: by_b}
  no_need_buffer: [b]
Cholesky:
  composite:
    x: cholesky_by_input(g.mT, out.mT).mT if upper else cholesky_by_input(g, out)
  no_need_buffer: [x]
TriangularSolve:
  forward: a, b
  let:
    by_b: TriangularSolve(not upper, unit)(a.mT, g)
  composite:
    a: triangle(-(by_b @ out.mT), upper, unit)
    b: by_b
  no_need_buffer: [b]
BandedSolve:
  forward: diagonals, b
  let:
    by_b: BandedSolve(upper, lower)(transposed_band(op, diagonals), g)
  composite:
    diagonals: -band_of_product(op, by_b, out)
    b: by_b
  no_need_buffer: [b]
QR:
  forward: x -> q, r
  composite:
    x: qr_by_input(g_q, g_r, q, r, x)
Eig:
  forward: x -> *factors
  composite:
    x: eig_by_input(op, g_factors, factors, x)
PseudoInverse:
  forward: x, cutoff
  composite:
    x: pseudo_inverse_by_input(g, x, cutoff)
LeastSquares:
  forward: a, b, cutoff -> x, rank, values
  composite:
    a: least_squares_by_matrix(g_x, g_values, a, b, cutoff)
    b: None if g_x is None else PseudoInverse()(a, cutoff).mT @ g_x
Determinant:
  composite:
    x: g[..., None, None] * Cofactors()(x)
Cofactors:
  composite:
    x: cofactors_by_input(g, x)
LogDeterminant:
  forward: x -> sign, logarithm
  composite:
    x: log_determinant_by_input(g_sign, g_logarithm, sign, x)
Eigh:
  forward: x -> *factors
  composite:
    x: eigh_by_input(op, g_factors, factors, x)
SVD:
  forward: x -> *factors
  composite:
    x: svd_by_input(op, g_factors, factors, x)

# Products

MatrixMul, BatchedMatrixMul:
  forward: a, b
  composite:
    a: product_by_left(op, g, a, b)
    b: product_by_right(op, g, a, b)
Dot:
  forward: a, b
  composite: {a: g * b, b: g * a}
SparseProduct:
  forward: values, rows, columns, x, count
  composite:
    values: sparse_by_values(op, g, values, rows, columns, x)
    x: sparse_transposed(op)(values, columns, rows, g, x.shape[0])
Fourier:
  forward: x, points, factor
  composite:
    x: transformed_back(op, g, x, points, factor)
    factor: np.sum(g * op(x, points, 1.0))

# Random numbers. A rule reads the forward draw from a result, and never draws again.

Dropout:
  forward: x -> out, mask
  composite:
    x: only(mask, cast(g, np.promote_types(g.dtype, np.float32)) / (1 - drop_prob))
  no_need_buffer: [x, out]
ShuffleRNG:
  forward: x -> out, rows
  composite:
    x: Added(IndexingIncrMultiAxisVec([(0, False, False, False, True)]), (g, rows)) if x.ndim else g
  no_need_buffer: [x, out]
UniformRNG, GaussianRNG, PermutationRNG:
  no_gradient: its input only gives the shape
GammaRNG, BetaRNG:
  no_gradient: its draws come from rejection sampling, so they jump as the parameters change
PoissonRNG:
  no_gradient: it gives counts

# No gradient

Ufunc(floor), Ufunc(ceil), Ufunc(trunc), Ufunc(rint), Ufunc(floor_divide), Ufunc(spacing):
  zero: it is constant between its steps
Elemwise(FLOOR), Elemwise(CEIL), Elemwise(ROUND), Elemwise(FLOOR_DIV):
  zero: it is constant between its steps
Elemwise(LT), Elemwise(LEQ), Elemwise(EQ), Elemwise(NEQ), Elemwise(ISNAN), Elemwise(ISINF):
  zero: it gives 0 or 1
StopGradient:
  zero: that is its purpose
Unread:
  zero: no step reads it
Ufunc(equal), Ufunc(not_equal), Ufunc(less), Ufunc(less_equal), Ufunc(greater), Ufunc(greater_equal):
  no_gradient: it gives bools
Ufunc(isfinite), Ufunc(isinf), Ufunc(isnan), Ufunc(isnat), Ufunc(signbit), ElemwiseMultiType:
  no_gradient: it gives bools
Ufunc(logical_and), Ufunc(logical_or), Ufunc(logical_xor), Ufunc(logical_not):
  no_gradient: it gives bools
Elemwise(AND), Elemwise(OR), Elemwise(XOR), Elemwise(NOT):
  no_gradient: it gives bools
Ufunc(bitwise_and), Ufunc(bitwise_or), Ufunc(bitwise_xor), Ufunc(bitwise_count), Ufunc(invert):
  no_gradient: it gives integers
Ufunc(left_shift), Ufunc(right_shift), Ufunc(gcd), Ufunc(lcm), Elemwise(SHL), Elemwise(SHR), Elemwise(RMULH):
  no_gradient: it gives integers
GetVarShape, ArgExtreme, Nonzero, Arange, Bits:
  no_gradient: it gives integers
IsUsed:
  no_gradient: it gives bools
CustomGradient:
  no_gradient: >-
    the halves of a custom_vjp could not be traced along with the forward pass, so this graph lacks them;
    differentiate the original function

# Compound ops, whose gradients are those of their steps

FastpathCopy, Borrow, Stack, Diag, MeshGrid, PixelShuffle, PixelShuffleBackward, Images2Neibs, ParamPackSplit:
  compound: every input
SlidingWindowTranspose, CheckNonFinite, InplaceAdd, LAMBUpdate, GroupNorm, InstanceNorm, GeneralNorm, LRN:
  compound: every input
BatchNormBackward, ConvBias, BatchConvBias, Convolution3D, Convolution3DBackwardData, GroupLocal, DeformableConv:
  compound: every input
Correlation, Remap, CvtColor, ROIAlign, RNNCell, LSTMCell, RNN, LSTM, MultiHeadAttn:
  compound: every input
MaskedFill, MeshIndexing, BatchedMeshIndexing, AssertEqual, Resize, Resize3D, ROIPooling:
  compound: the first input
SetMeshIndexing, IncrMeshIndexing, BatchedSetMeshIndexing, BatchedIncrMeshIndexing, WarpAffine, WarpPerspective:
  compound: the first two inputs
RegionRestrictedConvolution, RegionRestrictedConvolutionBackwardData:
  compound: the first two inputs
ParamPackConcat:
  compound: the parts
WarpPerspectiveBackwardData:
  compound: the matrices and dy
WarpPerspectiveBackwardMat:
  compound: the images, the matrices and dy
DeformablePSROIPooling:
  compound: the images and the shifts
FakeQuant:
  compound: the first input, straight through the rounding, and zero where the level is clipped
TQT, LSQ:
  compound: the first two inputs, straight through the rounding
FillLike:
  zero: it reads only the shape
Fill:
  no_gradient: its input only gives the shape
NMSKeep:
  no_gradient: it gives integers
