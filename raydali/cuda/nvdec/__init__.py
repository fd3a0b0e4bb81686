"""Decodes H.264 and HEVC on the GPU's video engines, through the driver's libnvcuvid.

NVDEC serves as further cores: it reads a clip's packets from the host, and leaves its planes there. Any clip
that it cannot vouch for goes to FFmpeg, which decodes it or says why it is bad.
"""
