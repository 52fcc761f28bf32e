"""The index directory: labels in SQLite, embeddings in faiss shards, and a manifest that names the model.

| Module | Responsibility |
|---|---|
| `resident`, `inputs`, `labels`, `results` | `Gallery`, the Python interface, with its arguments and results |
| `reader`, `ranking` | Consistent snapshots, and search in them |
| `writer`, `addition`, `removal` | Atomic changes |
| `manifest`, `database`, `shards`, `format1` | The files |
| `vector_search`, `recall` | faiss |

Only `resident` and `inputs` depend on a model, and only a PyTorch model imports torch.
"""
