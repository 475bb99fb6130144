"""Encoders and heads: plain `nn.Module`s that know nothing of Lightning."""
