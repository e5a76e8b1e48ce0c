"""Embeds text with all-MiniLM-L6-v2, in its ONNX build.

pip install huggingface_hub numpy onnxruntime 'tokenizers>=1'
"""

import anabranch
import numpy as np
import onnxruntime
import pyarrow as pa
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
LONGEST_TEXT = 256  # In tokens. The model was trained on no more.


@anabranch.scalar(returns=pa.list_(pa.float32(), 384), input_rows_per_call=64)
class embed:
    """A unit vector for the first 256 tokens of a text. Similar texts have a large inner product."""

    def __init__(self) -> None:
        print(f"loading {MODEL}")
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        tokenizer.truncation, tokenizer.padding = Truncation(LONGEST_TEXT), Padding()
        self.tokenizer = tokenizer.compile()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # There is a worker for each core.
        self.model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)

    def __call__(self, text: pa.StringArray) -> list[np.ndarray | None]:
        texts = text.to_pylist()
        tokens = self.tokenizer.encode_batch([each or "" for each in texts])
        ids = np.array([each.ids for each in tokens], np.int64)
        mask = np.array([each.attention_mask for each in tokens], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (self.model.run(None, inputs)[0] * mask[..., None].astype(np.float32)).sum(axis=1)
        vectors = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return [None if each is None else vector for each, vector in zip(texts, vectors, strict=True)]
