"""Under `compact`, the messages about a model can outweigh it. So they travel deflated."""

import zlib

from sdflmq_pso.errors import InputError

# Neither JSON nor a chunk begins so.
MARK = b"\x01"
# What these messages usually say, for the deflate stream to refer to. It is part of the protocol: a change
# to it needs a new version. A field that is missing here only costs its own bytes.
_DICTIONARY = (
    b'"kind":"confusion","total":0.0,"count":0.0,"matrix":[[,"accuracy","rmse","validation",'
    b'{"kind":"presence","protocol":2,"state":"here","session":"","nonce":1,"aggregates":true,"role":'
    b'"working":true,"waiting":[],"reason":"","features":["train_only","bounds","live","base64","binary",'
    b'"fp16","int8","compact","mask","mean"]}'
    b'{"kind":"role","to":"","phase":"sync","model":"test","model":"train","model":,"parent":"","slot":0,'
    b'"children":{},"codec":"binary","chunk_bytes":8000,"credit":,"subscribe":true,"config":{},'
    b'"mean_examples":,"committed":,"round_examples":,"effort":1.0,'
    b'"train_only":false,"scale":1.0,"late":false}'
    b'{"kind":"offer","session":"","manifest":{"tensors":[],"schema_hash":"","codec":"compact","chunk_bytes":'
    b',"base":,"size":},"sent":0,"ack_request":0,"subscribe":false,"examples":0,"contributors":[""],'
    b'"counts":[],"norms":[],"clipped":[],"capped":[],"metrics":{"loss":{"kind":"root_mean","total":,'
    b'{"kind":"mean","total":,"count":.0,"matrix":[]}},"metrics":{},"odd_metrics":[],"clients":{}}'
    b'{"kind":"update_ready","session":"","about":"},"bytes":0,"examples":0,"metrics":[],"excess":0}'
    b'{"kind":"credit","session":"},"upto":48,"missing":[],"done":false,"ack_request":0,"reached":0}'
    b',"missing":[],"done":true,"ack_request":1,"reached":1}'
    b'","id":{"session":"","job":1,"round":1,"attempt":0,"sequence":,"job":2,"round":,"attempt":1,"sequence":'
)
_WINDOW_BITS, _MEMORY_LEVEL = 12, 4


def deflate(document: bytes) -> bytes:
    coder = zlib.compressobj(wbits=-_WINDOW_BITS, memLevel=_MEMORY_LEVEL, zdict=_DICTIONARY)
    return MARK + coder.compress(document) + coder.flush()


def inflate(payload: bytes, limit: int) -> bytes:
    decoder = zlib.decompressobj(wbits=-15, zdict=_DICTIONARY)
    try:
        document = decoder.decompress(payload[len(MARK) :], limit)
    except zlib.error:
        raise InputError("it is not a deflate stream") from None
    if not decoder.eof:
        raise InputError(f"it is cut short, or inflates to over {limit:,} bytes")
    return document
