"""Writes models of tables that have no recorded schema, and their scores. Run it with the second release."""

import json
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.io import Preprocessor, read_data

FILES = [
    "price,day,code,note\n7100,2024-02-01,3.1,card lost\n800,,2.0,\n",
    "price;day;code;note\n7.100;01/02/2024;3.10;new card\n850,5;02/13/2024;c7;loan\n",
    "price;day;code;note\n7.100;13/02/68;C7;rare word5\n",
    "note,code,day,price\nloan,new,2024-03-01,80 g\n",
]

if __name__ == "__main__":
    folder, n = Path(__file__).parent, 240
    frame = pd.DataFrame(
        {
            "price": [500 + 37 * i for i in range(n)],
            "day": pd.date_range("2024-01-01", periods=n),
            "code": [("3.1", "2", f"c{i // 2}", f"c{i // 2}")[i % 4] for i in range(n)],
            "note": [f"{('card lost', 'loan')[i % 2]} word{i % 9}" for i in range(n)],
        }
    )
    y, record = [(i % 2) ^ (i > 200) for i in range(n)], {"files": FILES}
    with TemporaryDirectory() as scratch:
        path = Path(scratch) / "table.csv"
        frame.assign(y=y).to_csv(path, index=False, date_format="%d/%m/%Y")
        data = read_data(path, text="note", categories="code")
        learner = wm.LinearSVC(C=0.1)
        models = {
            "file": make_pipeline(Preprocessor(layout=data.layout), learner).fit(data.X, data.y),
            "frame": make_pipeline(Preprocessor(), wm.LinearSVC(C=0.1)).fit(frame, y),
        }
        for name, model in models.items():
            wm.save(model, folder / f"{name}_table.wm")
            (folder / f"{name}_table.pickle").write_bytes(pickle.dumps(model))
            record[name] = []
            for text in FILES:
                path.write_text(text)
                record[name].append(model.decision_function(read_data(path, model=model).X).tolist())
    (folder / "tables.json").write_text(json.dumps(record, indent=1) + "\n")
