"""A sample of the calls that real models make, with their own shapes and strides.

The shapes come from the recordings of 155 models in https://github.com/meta-pytorch/tritonbench,
and, in the parts so named, from https://github.com/baidu-research/DeepBench. They were drawn at
random from 358 such calls, about one in nine of each kind, without regard to their speed.
"""

from dataclasses import replace

from ..cases import Group
from ._recorded_cases import Array, biased_product, convolution, layer_norm, product, softmax

_CALLS = {
    "product": [
        product(Array((1024, 3136), (1, 1024)), Array((3136, 1024))),
        product(Array((200704, 512)), Array((512, 128))),
        product(Array((256, 32768), (1, 256)), Array((32768, 256))),
        product(Array((512, 1024)), Array((1024, 4096))),
        product(Array((512, 1568), (1, 512)), Array((1568, 2048))),
        product(Array((6272, 2048)), Array((2048, 512), (1, 2048))),
        product(Array((65536, 31)), Array((31, 128))),
        product(Array((768, 2856), (1, 768)), Array((2856, 768))),
    ],
    "product with a bias": [
        biased_product(Array((8192, 256)), Array((256, 256), (1, 256))),
        biased_product(Array((4096, 768)), Array((768, 3072))),
        biased_product(Array((7936, 2048)), Array((2048, 512), (1, 2048))),
        biased_product(Array((2, 768), (786432, 1)), Array((768, 768), (1, 768))),
    ],
    "batched product": [
        product(Array((1536, 16, 16), (256, 1, 16)), Array((1536, 16, 16))),
        product(Array((24, 64, 64)), Array((24, 64, 448), (28672, 1, 64))),
        product(Array((384, 197, 197)), Array((384, 197, 64))),
        product(Array((64, 384, 196), (75264, 1, 384)), Array((64, 196, 384), (0, 1, 196))),
    ],
    "convolution": [
        convolution((128, 168, 1, 1), (672, 168, 1, 1)),
        convolution((128, 2048, 7, 7), (1024, 2048, 1, 1)),
        convolution((128, 480, 14, 14), (96, 480, 1, 1)),
        convolution((32, 960, 1, 1), (240, 960, 1, 1)),
        convolution((64, 160, 56, 56), (128, 160, 1, 1)),
        convolution((64, 512, 14, 14), (1024, 512, 1, 1)),
        convolution((64, 64, 56, 56), (64, 64, 1, 1)),
    ],
    "depthwise": [
        convolution((128, 48, 112, 112), (48, 1, 5, 5), stride=(2, 2), padding=(2, 2)),
        convolution((64, 112, 28, 28), (112, 1, 5, 5), stride=(2, 2), padding=(2, 2)),
        convolution((64, 120, 56, 56), (120, 1, 3, 3), padding=(1, 1)),
    ],
    "grouped": [
        convolution((128, 368, 14, 14), (368, 8, 3, 3), stride=(2, 2), padding=(1, 1)),
        convolution((128, 768, 13, 13), (768, 128, 3, 3), stride=(2, 2)),
    ],
    "softmax": [
        softmax(Array((1024, 4, 64, 144)), -1),
        softmax(Array((256, 64, 64)), -1),
    ],
    "layer_norm": [
        layer_norm(Array((4, 512, 768)), 1e-07),
        layer_norm(Array((6, 476, 768)), 1e-12),
    ],
    "DeepBench product": [
        product(Array((1024, 500000), (1, 1024)), Array((500000, 1), (1, 500000))),
        product(Array((35, 4096), (4096, 1)), Array((4096, 8457), (1, 4096))),
        product(Array((4096, 4096), (4096, 1)), Array((4096, 64), (1, 4096))),
        product(Array((4608, 1536), (1, 4608)), Array((1536, 6000), (1, 1536))),
        product(Array((5124, 4096), (4096, 1)), Array((4096, 9124), (1, 4096))),
        product(Array((6144, 2048), (1, 6144)), Array((2048, 24000), (1, 2048))),
    ],
    "DeepBench convolution": [
        convolution((1, 512, 14, 14), (48, 512, 5, 5), padding=(2, 2)),
        convolution((2, 2048, 7, 7), (512, 2048, 1, 1), stride=(2, 2), padding=(3, 3)),
        convolution((2, 512, 14, 14), (192, 512, 1, 1)),
    ],
}

GROUPS = (
    Group(
        name="recorded",
        description=(
            "A random sample of float16 calls from real models, as recorded by "
            "[tritonbench](https://github.com/meta-pytorch/tritonbench) and "
            '[DeepBench](https://github.com/baidu-research/DeepBench). Strides follow "by". '
            "Convolutions have their channels last, and cuDNN is in benchmark mode."
        ),
        cases=[replace(case, part=part) for part, cases in _CALLS.items() for case in cases],
    ),
)
