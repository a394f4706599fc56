"""One spelling of each kind of GPU, and what each service calls it.

A type is a kind, like `A100-80GB`, or a family, like `A100`, for which any of its kinds will do.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from .errors import BadArgument


@dataclass(frozen=True)
class Kind:
    name: str
    gib: int
    products: str
    """NVIDIA's own names, as `nvidia-smi` prints them, with `-` for each space."""
    family: str = ""
    vertex: str = ""
    gke: str = ""
    aws: str = ""
    """Its name to Karpenter and EKS Auto Mode."""
    ec2: str = ""
    azure: str = ""
    """These two list the machines that have whole GPUs of this kind."""

    @property
    def azure_sizes(self) -> list[str]:
        return [f"Standard_{size}" for size in self.azure.split()]

    @property
    def is_amd(self) -> bool:
        return self.products.startswith("AMD")


def _ec2(family: str, *multiples: int) -> str:
    return "".join(f" {family}.{count if count > 1 else ''}xlarge" for count in multiples)


_USUAL = (1, 2, 4, 8, 12, 16, 24, 48)
# Within a family, the cheaper kind comes first.
KINDS = (
    Kind(
        *("T4", 16, "Tesla-T4"),
        vertex="NVIDIA_TESLA_T4",
        gke="nvidia-tesla-t4",
        aws="t4",
        ec2=_ec2("g4dn", 1, 2, 4, 8, 12, 16) + " g4dn.metal",
        azure="NC4as_T4_v3 NC8as_T4_v3 NC16as_T4_v3 NC64as_T4_v3",
    ),
    Kind("P4", 8, "Tesla-P4", vertex="NVIDIA_TESLA_P4", gke="nvidia-tesla-p4"),
    Kind(
        *("P100", 16, "Tesla-P100-PCIE-16GB Tesla-P100-SXM2-16GB"),
        vertex="NVIDIA_TESLA_P100",
        gke="nvidia-tesla-p100",
    ),
    Kind(
        *("V100-16GB", 16, "Tesla-V100-SXM2-16GB Tesla-V100-PCIE-16GB", "V100"),
        vertex="NVIDIA_TESLA_V100",
        gke="nvidia-tesla-v100",
        ec2=_ec2("p3", 2, 8, 16),
    ),
    Kind(
        *("V100-32GB", 32, "Tesla-V100-SXM2-32GB Tesla-V100-PCIE-32GB Tesla-V100S-PCIE-32GB"),
        family="V100",
        ec2="p3dn.24xlarge",
        azure="ND40rs_v2",
    ),
    Kind(
        *("L4", 24, "NVIDIA-L4"),
        vertex="NVIDIA_L4",
        gke="nvidia-l4",
        aws="l4",
        ec2=_ec2("g6", *_USUAL) + _ec2("gr6", 4, 8),
    ),
    Kind("L40", 48, "NVIDIA-L40"),
    Kind("L40S", 48, "NVIDIA-L40S", aws="l40s", ec2=_ec2("g6e", *_USUAL)),
    Kind(
        *("A10", 24, "NVIDIA-A10 NVIDIA-A10-24Q"),
        azure="NV36ads_A10_v5 NV36adms_A10_v5 NV72ads_A10_v5",
    ),
    Kind("A10G", 24, "NVIDIA-A10G", aws="a10g", ec2=_ec2("g5", *_USUAL)),
    Kind("A30", 24, "NVIDIA-A30"),
    Kind("A40", 48, "NVIDIA-A40"),
    Kind(
        *("A100-40GB", 40, "NVIDIA-A100-SXM4-40GB NVIDIA-A100-PCIE-40GB A100-SXM4-40GB", "A100"),
        vertex="NVIDIA_TESLA_A100",
        gke="nvidia-tesla-a100",
        aws="a100",
        ec2="p4d.24xlarge",
        azure="ND96asr_v4",
    ),
    Kind(
        *("A100-80GB", 80, "NVIDIA-A100-SXM4-80GB NVIDIA-A100-80GB-PCIe", "A100"),
        vertex="NVIDIA_A100_80GB",
        gke="nvidia-a100-80gb",
        aws="a100",
        ec2="p4de.24xlarge",
        azure="NC24ads_A100_v4 NC48ads_A100_v4 NC96ads_A100_v4 ND96amsr_A100_v4",
    ),
    Kind(
        *("H100-80GB", 80, "NVIDIA-H100-80GB-HBM3 NVIDIA-H100-PCIe", "H100"),
        vertex="NVIDIA_H100_80GB",
        gke="nvidia-h100-80gb",
        aws="h100",
        ec2=_ec2("p5", 4, 48),
        azure="ND96isr_H100_v5",
    ),
    Kind(
        *("H100-MEGA-80GB", 80, "", "H100"),
        vertex="NVIDIA_H100_MEGA_80GB",
        gke="nvidia-h100-mega-80gb",
    ),
    Kind("H100-94GB", 94, "NVIDIA-H100-NVL", "H100", azure="NC40ads_H100_v5 NC80adis_H100_v5"),
    Kind(
        *("H200", 141, "NVIDIA-H200 NVIDIA-H200-NVL"),
        vertex="NVIDIA_H200_141GB",
        gke="nvidia-h200-141gb",
        aws="h200",
        ec2="p5e.48xlarge p5en.48xlarge",
        azure="ND96isr_H200_v5",
    ),
    Kind("GH200", 96, "NVIDIA-GH200-480GB NVIDIA-GH200-120GB"),
    Kind(
        *("B200", 180, "NVIDIA-B200"),
        vertex="NVIDIA_B200",
        gke="nvidia-b200",
        aws="b200",
        ec2="p6-b200.48xlarge",
    ),
    Kind("B300", 288, "NVIDIA-B300-SXM6-AC", aws="b300", ec2="p6-b300.48xlarge"),
    Kind("GB200", 186, "NVIDIA-GB200", vertex="NVIDIA_GB200", gke="nvidia-gb200"),
    Kind(
        *("RTX-PRO-6000", 96, "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"),
        vertex="NVIDIA_RTX_PRO_6000",
        gke="nvidia-rtx-pro-6000",
        aws="rtx-pro-server-6000",
        ec2=_ec2("g7e", 2, 4, 8, 12, 24, 48),
    ),
    Kind("RTX-6000-ADA", 48, "NVIDIA-RTX-6000-Ada-Generation"),
    Kind("RTX-A5000", 24, "NVIDIA-RTX-A5000"),
    Kind("RTX-A6000", 48, "NVIDIA-RTX-A6000"),
    Kind("RTX-3090", 24, "NVIDIA-GeForce-RTX-3090"),
    Kind("RTX-4090", 24, "NVIDIA-GeForce-RTX-4090"),
    Kind("RTX-5090", 32, "NVIDIA-GeForce-RTX-5090"),
    Kind("MI300X", 192, "AMD-Instinct-MI300X", azure="ND96isr_MI300X_v5"),
)

_MAKERS = re.compile(r"NVIDIA|TESLA|GEFORCE|AMD|INSTINCT|RTX|GPU")
_BOARDS = re.compile(r"SXM(\d\b)?|PCIE|HBM\dE?")
_LONGEST = 100


def _letters(text: str) -> str:
    """What is left of a name without its maker, its case and whatever parts its words."""
    text = re.sub(r"(?<=\d)\s*G(I?B)?(?![A-Z])", "GB", text.upper())
    return re.sub(r"[^A-Z0-9]", "", _MAKERS.sub("", text))


_OF_SERVICES = {
    name.upper().replace("_", "-"): kind.name
    for kind in KINDS
    for name in (kind.vertex, kind.gke)
    if name
}
_SPELLINGS = {
    **{
        _letters(f"{it.family or it.name}-{it.gib}{unit}"): it.name
        for it in reversed(KINDS)
        for unit in ("", "GB")
    },
    **{_letters(product): it.name for it in KINDS for product in it.products.split()},
    **{_letters(name): name for it in KINDS for name in (it.name, it.family) if name},
}


def find(text: str) -> str | None:
    """Give our spelling of any name of a GPU."""
    text = text.strip().upper()
    return (
        _OF_SERVICES.get(text.replace("_", "-"))
        or _SPELLINGS.get(_letters(text))
        or _SPELLINGS.get(_letters(_BOARDS.sub(" ", text.replace("_", " "))))
    )


def parse_type(name: str, value: object) -> str:
    text = value[:_LONGEST] if isinstance(value, str) else ""
    if counted := re.fullmatch(r"(.+):\s*(\d+)|(\d+)\s*[x*]\s*(.+)", text.strip()):
        kind, count = counted[1] or counted[4], counted[2] or counted[3]
        fix = f"Write gpu_type={find(kind) or kind!r}, gpus={count}."
        raise BadArgument(name, value, "holds a count.", fix)
    if found := find(text):
        return found
    close = get_close_matches(text.upper(), set(_SPELLINGS.values()), 1, 0.7)
    fix = f"Did you mean {close[0]!r}? " if close else ""
    raise BadArgument(name, value, "is no GPU that we know.", f"{fix}We know {shown(KINDS)}.")


def kinds_of(gpu_type: str) -> list[Kind]:
    return [kind for kind in KINDS if gpu_type in (kind.name, kind.family)]


def shown(kinds: Iterable[Kind]) -> str:
    return ", ".join(kind.name for kind in kinds)
