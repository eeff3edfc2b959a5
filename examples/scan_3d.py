"""The objects in a 3-D scan of a garage, once its floor is taken out. It needs scikit-image.

The scan ships with that package, and is from the Middlebury 2014 stereo data (D. Scharstein and others).
"""

import numpy as np
from skimage.data import stereo_motorcycle

import gpukm

FOCAL_PIXELS, BASELINE_METRES, CENTRE, OFFSET = 994.978, 0.193, (254.877, 311.193), 31.086
disparity = stereo_motorcycle()[2]
down, across = np.nonzero(np.isfinite(disparity))
depth = FOCAL_PIXELS * BASELINE_METRES / (disparity[down, across] + OFFSET)
points = np.column_stack([(across - CENTRE[1]) / FOCAL_PIXELS, (down - CENTRE[0]) / FOCAL_PIXELS, np.ones(len(depth))])
points *= depth[:, None]

floor = gpukm.PCA().fit(points[down > 0.95 * len(disparity)])
points = points[np.abs(floor.transform(points)[:, 2]) > 0.06]
labels = gpukm.DBSCAN(eps=0.05, min_samples=20).fit_predict(points)

sizes = np.bincount(labels[labels >= 0])
print(f"{len(points):,} points, {len(sizes)} objects")
for label in np.argsort(-sizes)[:3]:
    own = points[labels == label]
    print(f"{len(own):8,} points, {np.ptp(own[:, 0]):.1f} m wide and {np.median(own[:, 2]):.1f} m away")
