"""A synthetic longest-match segmenter. Like real ones, it builds its dictionary at the first call."""

from functools import cache
from itertools import product
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

WORDS = (
    "我们 今天 明天 天气 很好 模型 服务 服务器 加载 预热 请求 延迟 版本 上线 用户 喜欢 推荐 商品 "
    "第一次 调用 总是 之后 可以 降低 需要 文件 检查 数据 北京 上海 下雨 工程师 正在 测试 超时 没有"
)
NUMERALS, UNITS = "零一二三四五六七八九十百千万", ("个", "次", "秒", "毫秒", "天", "年", "元", "台", "条")
LONGEST = 6


@cache
def dictionary() -> frozenset[str]:
    """The words, and every quantity of up to four numerals and a unit."""
    numbers = ["".join(digits) for size in range(1, 5) for digits in product(NUMERALS, repeat=size)]
    return frozenset([*WORDS.split(), *(number + unit for number in numbers for unit in UNITS)])


def segment(sentence: str) -> str:
    words = []
    while sentence:
        size = next((size for size in range(LONGEST, 1, -1) if sentence[:size] in dictionary()), 1)
        words.append(sentence[:size])
        sentence = sentence[size:]
    return " ".join(words)


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        replies = []
        for request in requests:
            sentences = triton.get_input_tensor_by_name(request, "sentence").as_numpy()
            words = [[segment(row[0].decode()).encode()] for row in sentences]
            replies.append(triton.InferenceResponse([triton.Tensor("words", np.array(words, dtype=object))]))
        return replies
