"""The factions of a karate club (W. Zachary, 1977), from its friendships alone. It needs NetworkX, which ships them."""

import networkx as nx
import numpy as np

import gpukm

club = nx.karate_club_graph()
friends = nx.to_numpy_array(club)

# Members are alike if short random walks from them end in the same places.
walks = np.linalg.matrix_power((np.eye(len(club)) + friends / friends.sum(axis=1, keepdims=True)) / 2, 6)
model = gpukm.KMedoids(2, metric="manhattan", random_state=0).fit(walks)

for label, medoid in enumerate(model.medoid_indices_):
    print(f"Around member {medoid}:", *np.flatnonzero(model.labels_ == label))
sides = np.array([side for _, side in club.nodes(data="club")])
print(f"{(sides[model.medoid_indices_][model.labels_] == sides).sum()} of {len(club)} are on the side that they took")
