"""What `import torch_npu` gives. As with the original, the work is done under `torch.npu`."""

import torch

from anytile import dialects

dialects.ascend = True
npu = torch.npu
