"""A server that speaks OpenAI's chat protocol, reached without litellm."""
