SIZES = {"context": 32, "subjects": 8, "verbs": 8, "objects": 8, "connectors": 2}
DOCUMENTS = {"language": {"class_path": "Documents", "init_args": SIZES}}
TASKS = {"language": {"class_path": "Tasks", "init_args": {"tasks": 2}}}
NETWORK = {"layers": 2, "width": 16, "heads": 2}

CASES = {
    name: {"data": data, "network": NETWORK, "metric": metric}
    for name, data, metric in [
        ("Circuit", DOCUMENTS, {"examples": 9, "search_examples": 2, "chunk": 3}),
        ("ContextPatching", DOCUMENTS, {"prompts": 9, "chunk": 3}),
        ("FunctionVector", TASKS, {"prompts": 4, "shuffled_prompts": 2, "chunk": 6}),
        ("Hydra", DOCUMENTS, {"prompts": 9, "donors": 2, "chunk": 3}),
        ("InductionOrder", DOCUMENTS, {"orders": 2, "sequences": 6, "chunk": 2}),
        ("StreamErasure", DOCUMENTS, {"distances": 1, "prompts": 9, "chunk": 3}),
        ("ValidMass", DOCUMENTS, {"windows": 9, "chunk": 3}),
    ]
}
