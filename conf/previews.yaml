pictures: 24 # for data=folder: how many images to draw, spread over the classes, sites and splits
