"""What Bedrock's Converse API says, for the tests and the benchmark."""

import json
import struct
import zlib

AWS = {"aws_access_key_id": "AKIAFAKE", "aws_secret_access_key": "fake", "aws_region_name": "us-east-1"}
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
BEDROCK_USAGE = {"inputTokens": 30, "outputTokens": 5, "totalTokens": 105}
BEDROCK_USAGE |= {"cacheReadInputTokens": 60, "cacheWriteInputTokens": 10}
CONVERSE = {
    "output": {"message": {"role": "assistant", "content": [{"text": "Hi"}]}},
    "stopReason": "end_turn",
    "usage": BEDROCK_USAGE,
}


def aws_event(kind, payload, message_type="event"):
    names = {":message-type": message_type, f":{message_type}-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in names.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


BEDROCK_BEGINS = aws_event("messageStart", {"role": "assistant"}) + aws_event(
    "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Hi"}}
)
BEDROCK_ENDS = aws_event("messageStop", {"stopReason": "end_turn"}) + aws_event(
    "metadata", {"usage": BEDROCK_USAGE, "metrics": {"latencyMs": 1}}
)
