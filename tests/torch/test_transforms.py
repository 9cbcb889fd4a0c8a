"""A transform gives the right answer or an error, and never a wrong one."""

import pytest
import torch
from device import assert_close, needs_kernels, normal
from functions import FUNCTIONS, each_function
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx

import warpgauge

pytestmark = needs_kernels


def loss_of(function):
    return lambda *x: sum((output.float() ** 2).sum() for output in function(*x))


def widened(inputs):
    return [tensor.double() for tensor in inputs]


@each_function
@pytest.mark.parametrize("others", [0, None])
def test_vmap_is_a_loop(ours, exact, make_inputs, others):
    sets = [make_inputs() for _ in range(3)]
    if others is None:
        sets = [[one[0], *sets[0][1:]] for one in sets]
    first, *rest = zip(*sets, strict=True)
    batch = [torch.stack(first, 1), *(torch.stack(one) if others == 0 else one[0] for one in rest)]
    for function in (lambda *x: list(ours(*x)), lambda *x: [grad(loss_of(ours))(*x)]):
        want = [torch.stack(outputs) for outputs in zip(*(function(*one) for one in sets), strict=True)]
        assert_close(vmap(function, (1, *[others] * len(rest)))(*batch), want, 1e-3)


@each_function
def test_grad_and_jacrev_agree_with_float64(ours, exact, make_inputs):
    def few(function):
        return lambda *x: torch.stack([(part.float() ** 2).sum() for part in function(*x)[0].chunk(2)])

    inputs = make_inputs()
    assert_close([grad(loss_of(ours), -1)(*inputs)], [grad(loss_of(exact), -1)(*widened(inputs))], 2e-2)
    assert_close([jacrev(few(ours), -1)(*inputs)], [jacrev(few(exact), -1)(*widened(inputs))], 2e-2)


def with_dual(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


def by_autograd_twice(function, x):
    x = x.detach().requires_grad_()
    [first] = torch.autograd.grad((function(x).float() ** 3).sum(), x, create_graph=True)
    return torch.autograd.grad((first**2).sum() + x.sum(), x)[0]


def cubed(function):
    return lambda x: (function(x).float() ** 3).sum()


def along(function):
    return lambda x: jvp(function, (x,), (x.cos(),))[1]


HIGHER = {
    "jvp": lambda f, x: along(f)(x),
    "dual": with_dual,
    "double_backward": by_autograd_twice,
    "grad_of_grad": lambda f, x: grad(lambda x: (grad(cubed(f))(x) ** 2).sum())(x),
    "jvp_of_grad": lambda f, x: along(grad(cubed(f)))(x),
    "grad_of_jvp": lambda f, x: grad(cubed(along(f)))(x),
    "jvp_of_jvp": lambda f, x: along(along(f))(x),
    "compiled_jvp": lambda f, x: torch.compile(along(f), backend="aot_eager")(x),
}
JACOBIANS = {
    "jacfwd": lambda f, x: jacfwd(f)(x),
    "hessian": lambda f, x: hessian(cubed(f))(x),
    "jacfwd_twice": lambda f, x: jacfwd(jacfwd(f))(x),
    "jacrev_twice": lambda f, x: jacrev(jacrev(f))(x),
    "jacfwd_of_hessian": lambda f, x: jacfwd(hessian(cubed(f)))(x),
    "jvp_three_times": lambda f, x: along(along(along(f)))(x),
    "jacrev_of_hessian": lambda f, x: jacrev(hessian(cubed(f)))(x),
}


@pytest.mark.parametrize("transform", (HIGHER | JACOBIANS).values(), ids=(HIGHER | JACOBIANS).keys())
def test_softmax_has_higher_derivatives(transform):
    x = normal(2, 5, dtype=torch.float32)
    assert_close([transform(warpgauge.softmax, x)], [transform(lambda x: x.softmax(-1), x)], 1e-4)


@pytest.mark.parametrize("name", ["topk", "route", "sse", "chunk", "mul_recurrent"])
@pytest.mark.parametrize("transform", HIGHER.values(), ids=HIGHER.keys())
def test_the_others_refuse_them(name, transform):
    ours, _, make_inputs = FUNCTIONS[name]
    *others, last = make_inputs()
    torch.compiler.reset()
    with pytest.raises(Exception, match="only softmax|no forward-mode derivative"):
        transform(lambda x: ours(*others, x)[0], last)


def vjp_without_a_graph(function, x):
    y, pull_back = torch.func.vjp(function, x)
    with torch.no_grad():
        return pull_back((torch.arange(y.numel()) % 13 - 6).view(y.shape).to(y))[0]


def through_a_zero_gradient(function, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(torch.sgn(function(x)).sum(), x)[0] + 1


USES = {
    "vjp_without_a_graph": vjp_without_a_graph,
    "zero_gradient": through_a_zero_gradient,
    "vectorised_jacobian": lambda f, x: torch.autograd.functional.jacobian(
        lambda x: f(x).flatten()[:3], x, vectorize=True
    ),
    "traced_before_dispatch": lambda f, x: make_fx(lambda x: f(x), pre_dispatch=True)(x)(x / 2),
    "negated_view": lambda f, x: f(torch._neg_view(x)),
    "functionalised": lambda f, x: torch.func.functionalize(f)(x),
    "compiled_vmap": lambda f, x: torch.compile(vmap(f), backend="aot_eager", fullgraph=True)(torch.stack([x, x / 2])),
}


@each_function
@pytest.mark.parametrize("use", USES.values(), ids=USES.keys())
def test_each_function_acts_as_pytorchs_own(ours, exact, make_inputs, use):
    *others, last = make_inputs()
    torch.compiler.reset()
    got = use(lambda x: ours(*others, x)[0], last)
    assert_close([got], [use(lambda x: exact(*widened(others), x)[0], last.double())], 2e-2)


@each_function
def test_vmap_takes_an_empty_batch(ours, exact, make_inputs):
    inputs = make_inputs()
    outputs = vmap(lambda *x: list(ours(*x)))(*(x.new_empty(0, *x.shape) for x in inputs))
    assert [one.shape for one in outputs] == [(0, *one.shape) for one in ours(*inputs)]
