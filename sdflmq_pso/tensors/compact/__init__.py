"""The `compact` codec: a model's change as a few rounded factors and single values, entropy coded.

Only the encoder may depend on the machine. Decoding adds integers, and then rounds each float by itself.
"""
