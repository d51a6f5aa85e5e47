"""The detector against YOLO11n-OBB. All but `duel` are programs that it starts."""
