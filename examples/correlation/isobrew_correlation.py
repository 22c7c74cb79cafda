"""FlowNet's Correlation: for each displacement, the mean product of a window of a and the displaced one of b."""

from isobrew import ModelError
from isobrew.extend import Layer, pad, register, windows


@register("Correlation")
class Correlation(Layer):
    bottoms = 2
    proto = """
        optional CorrelationParameter correlation_param = 150;
        message CorrelationParameter {
          optional uint32 pad = 2;
          required uint32 kernel_size = 3;
          required uint32 max_displacement = 4;
          optional uint32 stride_1 = 5 [default = 1];  // between positions
          optional uint32 stride_2 = 6 [default = 1];  // between displacements
        }
    """

    def forward(self, a, b):
        p = self.correlation_param
        if a.shape != b.shape or a.ndim != 4 or p.kernel_size % 2 == 0 or p.stride_2 == 0:
            raise ModelError("it needs images of one shape, an odd kernel_size and a positive stride_2")
        steps, skipped = divmod(p.max_displacement, p.stride_2)
        a, b = (pad(x, [(p.pad, p.pad)] * 2) for x in (a, b))
        a, b = (x[..., n : -n or None, n : -n or None] for x, n in ((a, p.max_displacement), (b, skipped)))
        moved = windows(b, [2 * steps + 1] * 2, dilation=p.stride_2)  # batch, channel, y, x, dy, dx
        products = (a[..., None, None] * moved).mean(1).transpose(0, 3, 4, 1, 2)
        y = windows(products, [p.kernel_size] * 2, stride=p.stride_1).mean((-2, -1))
        return y.reshape(y.shape[0], -1, *y.shape[3:])

    def export(self, node, a, b):
        p = self.correlation_param
        steps, border = p.max_displacement // p.stride_2, p.max_displacement - p.pad
        moves = [k * p.stride_2 for k in range(-steps, steps + 1)]

        def moved(x, dy, dx):  # a negative pad crops
            return node("Pad", x, [0, 0, -border - dy, -border - dx, 0, 0, dy - border, dx - border])

        a = moved(a, 0, 0)
        means = [node("ReduceMean", node("Mul", a, moved(b, dy, dx)), axes=[1]) for dy in moves for dx in moves]
        means = node("Concat", *means, axis=1)
        return node("AveragePool", means, kernel_shape=[p.kernel_size] * 2, strides=[p.stride_1] * 2)
