import pytest

from support.videos import counting, write


@pytest.fixture(scope="session")
def ten(tmp_path_factory):
    """Ten frames in a second, whose greys count them."""
    return str(counting(tmp_path_factory.mktemp("ten") / "ten.mp4"))


@pytest.fixture(scope="session")
def video_folder(tmp_path_factory):
    """Six videos of different sizes and lengths, in two class folders."""
    root = tmp_path_factory.mktemp("videos")
    for number in range(6):
        (folder := root / ("run", "sit")[number % 2]).mkdir(exist_ok=True)
        size = 48 + 8 * (number % 3), 64 - 4 * number
        write(folder / f"{number}.{('mp4', 'mkv', 'avi')[number % 3]}", frames=20 + 3 * number, size=size)
    return root
