import numpy as np

from isobrew.nn.sliding import Sliding

# image, filters, kernel, stride, pad, dilation, groups
CONVOLUTIONS = {
    "first layer": ((2, 3, 19, 17), 20, (7, 7), (2, 2), (3, 3), (1, 1), 1),
    "pointwise": ((3, 40, 23, 19), 36, (1, 1), (1, 1), (0, 0), (1, 1), 1),
    "strided pointwise": ((2, 8, 7, 8), 12, (1, 1), (2, 2), (0, 0), (1, 1), 1),
    "two chains": ((1, 33, 6, 5), 7, (3, 3), (2, 1), (1, 0), (1, 1), 1),
    "grouped and dilated": ((2, 6, 11, 12), 9, (3, 2), (2, 3), (2, 1), (2, 2), 3),
    "depthwise": ((2, 20, 9, 7), 20, (3, 3), (2, 2), (1, 1), (1, 1), 20),
    "large depthwise": ((1, 5, 9, 7), 5, (7, 7), (1, 1), (3, 3), (1, 1), 5),
    "winograd 2x2": ((2, 28, 7, 7), 36, (3, 3), (1, 1), (1, 1), (1, 1), 1),
    "winograd 4x4": ((2, 58, 13, 10), 64, (3, 3), (1, 1), (1, 1), (1, 1), 2),
    "winograd of 5x5": ((1, 16, 9, 8), 24, (5, 5), (1, 1), (2, 1), (1, 1), 1),
    "winograd of many tiles": ((9, 32, 30, 31), 32, (3, 3), (1, 1), (1, 1), (1, 1), 1),
    "dilated winograd": ((1, 32, 23, 15), 32, (3, 3), (1, 1), (2, 3), (3, 2), 1),
    "three axes": ((2, 4, 5, 4, 6), 5, (2, 3, 1), (1, 2, 1), (1, 1, 0), (1, 1, 1), 1),
}


def convolution_case(name, draw):
    image, filters, *geometry, groups = CONVOLUTIONS[name]
    rng, sliding = np.random.default_rng(7), Sliding(*geometry)
    shapes = image, (filters, image[1] // groups, *sliding.kernel), (image[0], filters, *sliding.count(image[2:]))
    return *(draw(rng, shape) for shape in shapes), sliding, groups
