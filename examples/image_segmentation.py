"""Regions of a photo, by colour and place. The photo, by danielbuechele (CC BY 2.0), ships with scikit-learn."""

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import gpukm

photo = load_sample_image("flower.jpg")
places = np.indices(photo.shape[:2]).reshape(2, -1).T * (100 / photo.shape[1])
pixels = np.column_stack([photo.reshape(-1, 3), places]).astype(np.float32)

model = gpukm.KMeans(6, random_state=0).fit(pixels)
colours = model.cluster_centers_[:, :3].round().astype(np.uint8)
Image.fromarray(colours[model.labels_].reshape(photo.shape)).save("segments.png")
print(f"Wrote segments.png, with {len(np.unique(model.labels_))} regions of {len(pixels):,} pixels")
