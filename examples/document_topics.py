"""Topics among the paragraphs of Python's own reference manual, which ships with Python."""

from pydoc_data.topics import topics

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import gpukm

paragraphs = sorted({part for page in topics.values() for part in page.split("\n\n") if len(part.split()) > 25})
counter = TfidfVectorizer(stop_words="english", min_df=3, token_pattern=r"[a-z]{3,}", sublinear_tf=True)
documents = counter.fit_transform(paragraphs)  # It stays sparse.

model = gpukm.KMeans(12, metric="cosine", random_state=0).fit(documents)
for size, centre in zip(np.bincount(model.labels_), model.cluster_centers_, strict=True):
    print(f"{size:4} paragraphs:", *counter.get_feature_names_out()[np.argsort(-centre)[:6]])
