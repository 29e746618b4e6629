"""What `import torch_npu` gives. As with the original, the work is done under `torch.npu`."""

import torch

from anytile.compat.devices.npu import ask

ask()
npu = torch.npu
