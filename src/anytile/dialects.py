"""The dialects that the program has asked for, where they give other results than the language."""

# The program has imported `torch_npu`, or has named the device "npu".
ascend = False
