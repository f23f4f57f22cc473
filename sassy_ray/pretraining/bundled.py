"""What the bundled weights score on real images, which they were not trained on."""

# object_accuracy from `sassy perceive` on 60 real CLEVR-Hans3 test images. A reference test repeats it.
BUNDLED_REAL_SCORE = 0.924
