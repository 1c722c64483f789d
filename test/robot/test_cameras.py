"""A bridge's cameras, with no ROS. OpenCV, which `cv_bridge` and `image_transport` call, is the reference."""

import io
import sys

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

from bridge_rig import PERIOD, PICK, Rig
from camera_skills import WRIST, camera_task
from skill_marshal_core.bridge.cameras import CameraFeed
from skill_marshal_core.bridge.encodings import CompressedFrame, RawFrame
from skill_marshal_core.bridge.pixels import ENCODINGS, FrameError
from skill_marshal_core.bridge.profile import CameraSource, load_profile
from skill_marshal_core.errors import Code
from skill_marshal_core.files import shipped
from skill_marshal_core.tasks.spec import load_task
from support import refusal

IMAGE = f"{WRIST}_image"
ROWS, COLUMNS = np.mgrid[:48, :64]
SCENE = np.uint8(np.stack([250 - 3 * COLUMNS, 20 + 4 * ROWS, 30 + ROWS + COLUMNS], axis=-1))
GREY = cv2.cvtColor(SCENE, cv2.COLOR_RGB2GRAY)
NOISE = np.random.default_rng(0).integers(16, 236, (72, 64, 2), np.uint8)


def seen(frame, **source):
    feed = CameraFeed(CameraSource(topic="camera", **source), 1, 1)
    feed.put(frame, 0, 1, 0)
    return feed.image()


def raw(encoding, pixels, padding=0, big_endian=False, height=None):
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    return RawFrame(encoding, height or len(pixels), pixels.shape[1], rows.shape[1], rows.tobytes(), big_endian)


def mosaic(pattern):
    colours = np.tile(np.reshape(["rgb".index(each) for each in pattern], (2, 2)), (24, 32))
    return np.take_along_axis(SCENE, colours[..., None], axis=2)[..., 0]


def gap(first, second):
    assert first.shape == second.shape and first.dtype == np.uint8
    return np.abs(first.astype(int) - second).max()


def sample(encoding):
    """Pixels in `encoding` with 8 bits each, the RGB that they stand for, and the tolerance."""
    yuv = {"yuv422": "UYVY", "uyvy": "UYVY", "yuv422_yuy2": "YUY2", "yuyv": "YUY2", "nv12": "NV12", "nv21": "NV21"}
    if encoding in yuv:
        pixels = NOISE[..., 0].copy() if encoding.startswith("nv") else NOISE[:48]
        return pixels, cv2.cvtColor(pixels, getattr(cv2, f"COLOR_YUV2RGB_{yuv[encoding]}")), 1
    kind = encoding.rstrip("0123456789")
    if kind.startswith("bayer"):
        # A cell's four pixels share one colour, so the scene's slope of 4 a pixel is the error.
        return mosaic(kind[-4:]), SCENE, 4
    if kind == "mono":
        return GREY, np.dstack([GREY] * 3), 0
    return SCENE if kind == "rgb" else cv2.cvtColor(SCENE, getattr(cv2, f"COLOR_RGB2{kind.upper()}")), SCENE, 0


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_raw_encoding_gives_its_colours_with_or_without_padding(encoding):
    pixels, expected, tolerance = sample(encoding)
    for padding, big_endian in ((0, False), (13, True)):
        wide = (pixels.astype(int) * 256 + 77).astype(">u2" if big_endian else "<u2")
        frame = raw(encoding, wide if encoding.endswith("16") else pixels, padding, big_endian, 48)
        assert gap(seen(frame), expected) <= tolerance


@pytest.mark.parametrize(
    ("stated", "stored", "expected", "tolerance"),
    [
        ("jpeg", SCENE[..., ::-1], SCENE, 6),
        ("png", SCENE[..., ::-1], SCENE, 0),
        ("rgb8; jpeg compressed bgr8", SCENE[..., ::-1], SCENE, 6),
        ("bgra8; jpeg compressed bgr8", SCENE[..., ::-1], SCENE, 6),
        ("rgb8; jpeg compressed rgb8", SCENE, SCENE, 6),
        ("yuv422_yuy2; jpeg compressed mono8", GREY, np.dstack([GREY] * 3), 2),
        ("bayer_rggb8; jpeg compressed mono8", GREY, np.dstack([GREY] * 3), 2),
        ("rgb8; png compressed bgr8", SCENE[..., ::-1], SCENE, 0),
        ("rgb16; png compressed bgr16", np.uint16(SCENE[..., ::-1]) * 257, SCENE, 0),
        ("mono16; png compressed ", np.uint16(GREY) * 257, np.dstack([GREY] * 3), 0),
        ("bayer_grbg8; png compressed ", mosaic("grbg"), SCENE, 4),
        ("rgb8; tiff compressed ", SCENE, SCENE, 0),
        ("bgr8; tiff compressed ", SCENE[..., ::-1], SCENE, 0),
    ],
)
def test_a_compressed_frame_gives_its_colours(stated, stored, expected, tolerance):
    kind = next(each for each in ("jpeg", "png", "tiff") if each in stated)
    # usb_cam sends its whole buffer, with whatever follows the picture.
    data = cv2.imencode(f".{kind}", stored)[1].tobytes() + bytes(100)
    assert gap(seen(CompressedFrame(stated, data)), expected) <= tolerance


@pytest.mark.parametrize("kind", ["rgb8", "jpeg", "bayer_rggb8"])
def test_a_frame_is_cropped_then_rotated_then_resized(kind):
    frame = raw(kind, SCENE if kind == "rgb8" else mosaic("rggb"))
    if kind == "jpeg":
        frame = CompressedFrame(kind, cv2.imencode(".jpg", SCENE[..., ::-1])[1].tobytes())
    crop = {"top": 8, "left": 16, "height": 32, "width": 48}
    turned = cv2.rotate(SCENE[8:40, 16:], cv2.ROTATE_90_CLOCKWISE)
    assert gap(seen(frame, crop=crop, rotate=90), turned) <= (0 if kind == "rgb8" else 6)
    small = cv2.resize(turned, (4, 6), interpolation=cv2.INTER_AREA)
    assert gap(seen(frame, crop=crop, rotate=90, resize=[6, 4]), small) <= (1 if kind == "rgb8" else 4)


def vast_png():
    Image.new("1", (8192, 8192)).save(file := io.BytesIO(), "png")
    return file.getvalue()


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (raw("16UC1", np.uint16(GREY)), "unknown encoding '16UC1'"),
        (raw("8UC3", SCENE), "valid choices: rgb8"),
        (raw("rgb8", SCENE)._replace(step=64), "step is 64, and 64 pixels of rgb8 take 192 bytes"),
        (raw("rgb8", SCENE)._replace(data=b"abc"), "it has 3 bytes, and not 48 rows of 192"),
        (RawFrame("", 0, 0, 0, b""), "it is 0 by 0 pixels"),
        (raw("yuyv", NOISE[:, :63]), "width is odd"),
        (raw("bayer_rggb8", GREY[:47]), "height or width is odd"),
        (CompressedFrame("h264", b"\0\0\0\1gB"), "no JPEG, PNG or TIFF picture; its format is 'h264'"),
        (CompressedFrame("16UC1; compressedDepth png", bytes(40)), "its format is '16UC1; compressedDepth png'"),
        (CompressedFrame("16UC1; png compressed ", cv2.imencode(".png", GREY)[1].tobytes()), "encoding '16UC1'"),
        (CompressedFrame("jpeg", cv2.imencode(".jpg", SCENE)[1].tobytes()[:-200]), "it is damaged"),
        (CompressedFrame("png", vast_png()), "it is 8192 by 8192 pixels"),
    ],
)
def test_a_bad_frame_is_refused_with_its_cause(frame, cause):
    with pytest.raises(FrameError, match=cause):
        seen(frame)


class CameraRig(Rig):
    """A rig whose camera sends what `shoot` gives for the number of a frame: its pixels and its stamp, or None."""

    def __init__(self, **camera):
        self.shot, self.shoot = 0, lambda number: (SCENE + np.uint8(number), number)
        super().__init__(cameras={WRIST: {"topic": "wrist", "resize": [12, 16], **camera}})

    def sense(self):
        super().sense()
        self.shot += 1
        if taken := self.shoot(self.shot):
            self.sensors.cameras[IMAGE].put(raw("rgb8", taken[0]), self.now, taken[1], self.now)


def test_each_observation_has_the_newest_image_unless_no_skill_reads_it(monkeypatch):
    rig = CameraRig().begin(camera_task(size=(12, 16)))
    said = rig.act()
    assert list(said)[-2:] == ["attach", "observe"]
    assert gap(said["attach"][0][IMAGE], cv2.resize(SCENE + 2, (16, 12), interpolation=cv2.INTER_AREA)) <= 1
    rig = CameraRig().begin(load_task("pick"))
    monkeypatch.setattr(RawFrame, "decode", None)
    assert "attach" not in rig.act() and rig.bridge.state == "running"


@pytest.mark.parametrize(
    ("shoot", "camera", "cause", "seconds"),
    [
        (lambda number: None, {}, "on wrist is stale: its newest frame is older than 0.2 s", 0.2),
        (lambda number: None, {"max_age": 0.07}, "older than 0.07 s", 0.07),
        (lambda number: (SCENE + np.uint8(number), 1), {}, "frozen: its stamp has not changed for 0.2 s", 0.2),
        (lambda number: (SCENE + 1, number), {}, "no pixel has changed for 0.25 s", 0.25),
        (lambda number: (SCENE + 1, 0), {"max_repeat": 1}, "no pixel has changed for 1 s", 1),
        (lambda number: (SCENE[:9], number), {"crop": {"height": 48, "width": 64}}, "the crop needs 48 by 64", 0),
    ],
)
def test_a_stale_frozen_or_unusable_camera_holds_the_arm_until_it_is_live_again(shoot, camera, cause, seconds):
    rig = CameraRig(**camera).begin(camera_task(size=(12, 16)))
    live, rig.shoot = rig.shoot, shoot
    while "hold" not in (said := rig.act()):
        assert rig.now < seconds + PERIOD / 2
    assert rig.now >= seconds and cause in said["report"][2] and rig.bridge.state == "fault"
    assert cause in refusal(Code.WRONG_STATE, rig.bridge.clear)
    rig.shoot = live
    rig.sense()
    rig.bridge.clear()
    assert rig.bridge.state == "ready"


def test_a_camera_that_is_missing_or_of_another_size_starts_nothing():
    rig = CameraRig()
    rig.bridge.arm()
    message = refusal(Code.WRONG_STATE, rig.bridge.start, 1, camera_task())
    assert "is [12, 16] pixels, and the skills read [84, 84]; set its camera's resize" in message
    message = refusal(Code.CONTRACT_MISMATCH, rig.bridge.start, 1, camera_task(cameras=["agentview"]))
    assert f"read the camera 'agentview', which the profile's cameras lack; it has {WRIST}" in message
    assert rig.bridge.state == "ready" and not rig.said
    silent = Rig(cameras={WRIST: {"topic": "wrist/compressed"}})
    assert refusal(Code.WRONG_STATE, silent.bridge.arm) == "no CompressedImage has come on wrist/compressed"


def test_only_a_profile_with_a_camera_needs_pillow(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert Rig().bridge.state == "shadow"
    assert "pip install pillow" in refusal(Code.UNAVAILABLE, CameraRig)


def test_a_feed_gives_its_age_and_rate_and_warns_of_a_stretch():
    feed = CameraFeed(CameraSource(topic="wrist", resize=[8, 8]), 1, 1)
    assert (feed.age(0), feed.rate(0)) == (None, 0)
    for tenth in range(50):
        feed.put(raw("rgb8", SCENE), tenth / 10 - 0.04, tenth + 1, tenth / 10, count=3)
    assert (feed.age(5), feed.rate(5), feed.rate(9)) == pytest.approx((0.14, 30, 0))
    feed.image()
    assert feed.doubt() == "resize stretches the frames on wrist by 1.33; crop them to its shape"


@pytest.mark.parametrize(
    ("camera", "cause"),
    [
        ({"topic": "a", "size": [84, 84]}, "did you mean 'resize'"),
        ({"topic": "a", "resize": [84, 5000]}, "less than or equal to 2048"),
        ({"topic": "a", "crop": {"top": -1, "height": 4, "width": 4}}, "crop.top"),
        ({"topic": "a", "crop": [0, 80, 480, 480]}, "give its top, left, height and width by name"),
        ({"topic": "a", "rotate": 45}, "0, 90, 180 or 270"),
        ({"topic": "a", "encoding": "bgr"}, "did you mean 'bgr8'"),
        ({"topic": "a/compressed", "encoding": "bgr8"}, "encoding is for a raw topic"),
    ],
)
def test_a_bad_camera_in_a_profile_is_refused_with_its_cause(tmp_path, camera, cause):
    (tmp_path / "robot.yaml").write_text(yaml.safe_dump({**PICK, "cameras": {WRIST: camera}}))
    assert cause in refusal(Code.BAD_CONFIG, load_profile, str(tmp_path / "robot.yaml"))


def test_the_shipped_profiles_camera_works_once_it_is_uncommented(tmp_path):
    text = shipped("config", "robots", "pick.yaml").read_text()
    (tmp_path / "robot.yaml").write_text(
        text.replace("\n# cameras", "\ncameras").replace("\n#   robot0", "\n  robot0").replace("\n#     {", "\n    {")
    )
    source = load_profile(str(tmp_path / "robot.yaml")).cameras[WRIST]
    feed = CameraFeed(source, 1, 1)
    feed.put(raw("rgb8", np.zeros((480, 640, 3), np.uint8)), 0, 1, 0)
    assert feed.image().shape == (84, 84, 3) and not feed.doubt()
    assert "'Large frames' in docs/drivers.md" in feed.fault(2)
