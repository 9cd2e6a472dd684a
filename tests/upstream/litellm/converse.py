"""What Bedrock's Converse API says."""

from tests.upstream.clouds.hosts import aws_event

AWS = {"aws_access_key_id": "AKIAFAKE", "aws_secret_access_key": "fake", "aws_region_name": "us-east-1"}
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
BEDROCK_USAGE = {"inputTokens": 30, "outputTokens": 5, "totalTokens": 105}
BEDROCK_USAGE |= {"cacheReadInputTokens": 60, "cacheWriteInputTokens": 10}
CONVERSE = {
    "output": {"message": {"role": "assistant", "content": [{"text": "Hi"}]}},
    "stopReason": "end_turn",
    "usage": BEDROCK_USAGE,
}

BEDROCK_BEGINS = aws_event("messageStart", {"role": "assistant"}) + aws_event(
    "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Hi"}}
)
BEDROCK_ENDS = aws_event("messageStop", {"stopReason": "end_turn"}) + aws_event(
    "metadata", {"usage": BEDROCK_USAGE, "metrics": {"latencyMs": 1}}
)
