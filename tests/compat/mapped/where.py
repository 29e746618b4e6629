"""Where a tensor says that it is, and whether it behaves so."""

import torch

GPU, HOST = torch.device("cuda:0"), torch.device("cpu")


def on_gpu(tensor):
    says = (tensor.device, tensor.is_cuda, tensor.is_cpu) == (GPU, True, False)
    return says and tensor.cuda() is tensor and tensor.cpu() is not tensor


def on_host(tensor):
    says = (tensor.device, tensor.is_cuda, tensor.is_cpu) == (HOST, False, True)
    return says and tensor.cpu() is tensor and tensor.cuda() is not tensor


AT = {"cuda": on_gpu, "cpu": on_host}
