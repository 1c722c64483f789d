# `pick`, with the camera on the wrist. skills/pick_by_eye/main.safetensors was trained on it.
base: pick
name: pick_by_eye
cameras: {robot0_eye_in_hand: [84, 84]}  # height, width
