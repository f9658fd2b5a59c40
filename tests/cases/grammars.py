CASES = {
    "Acceptance": {
        "data": {
            "language": {"class_path": "Grammar", "init_args": {"path": "dyck", "context": 12}}
        },
        "network": {"layers": 1, "width": 8, "heads": 2},
        "metric": {"samples": 10, "chunk": 4},
    },
    "MinimalPairs": {
        "data": {"language": {"class_path": "Grammar", "init_args": {"context": 12}}},
        "network": {"layers": 1, "width": 8, "heads": 2},
        "metric": {"swap": [["Vi_sg", "Vi_pl"]], "pairs": 10, "chunk": 4},
    },
}
