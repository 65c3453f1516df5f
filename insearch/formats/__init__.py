"""The files that users exchange: topics, runs, judgements and contact sheets."""
