import pytest
from PIL import Image, ImageOps

from coco_factory import make_exif, make_textured_image
from helpers import get_shared_path, save_image
from rcod_data.duplicates import is_same_picture
from rcod_data.errors import RcodError


def compare_images(directory, first, second, **options):
    first_path = save_image(directory / "first.png", first)
    return is_same_picture(first_path, save_image(directory / "second.jpg", second, **options))


@pytest.fixture(params=["generated", "real"])
def images(request):
    if request.param == "generated":
        return [make_textured_image(seed) for seed in range(2)]
    paths = sorted(get_shared_path("data/camo/Images/Test").iterdir())[:8]
    return [Image.open(path).convert("RGB") for path in paths]


def test_reencoded_or_resized_copy_is_the_same_picture(tmp_path, images):
    for image in images:
        assert compare_images(tmp_path, image, image, quality=30)
        assert compare_images(tmp_path, image, image.reduce(2))
        assert compare_images(tmp_path, image, image.resize((352, 352)))
        assert compare_images(tmp_path, image, image.rotate(90, expand=True), exif=make_exif(6))


def test_another_frame_or_image_is_not_the_same_picture(tmp_path, images):
    for image, other in zip(images, images[1:] + images[:1], strict=True):
        assert not compare_images(tmp_path, image, other)
        assert not compare_images(tmp_path, image, ImageOps.mirror(image))
        assert not compare_images(tmp_path, image, image.rotate(180))
        assert not compare_images(tmp_path, image, ImageOps.crop(image, image.width // 25))


def test_moved_object_on_the_same_background_is_not_the_same_picture(tmp_path):
    first, second = make_textured_image(1), make_textured_image(1)
    first.paste(make_textured_image(2, (40, 30)), (50, 50))
    second.paste(make_textured_image(2, (40, 30)), (200, 120))
    assert not compare_images(tmp_path, first, second)


def test_uniform_images_are_compared_by_color(tmp_path):
    olive, teal = (Image.new("RGB", (80, 60), color) for color in ("olive", "teal"))
    assert compare_images(tmp_path, olive, olive)
    assert not compare_images(tmp_path, olive, teal)


def test_unreadable_file_is_named(tmp_path):
    with pytest.raises(RcodError, match=r"missing\.jpg"):
        is_same_picture(tmp_path / "missing.jpg", tmp_path / "missing.jpg")
