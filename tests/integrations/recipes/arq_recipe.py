import contextlib
import pickle

from safe_exc.integrations import wrap


def serialize(data):
    if isinstance(data.get("r"), BaseException):
        with contextlib.suppress(Exception):
            data = {**data, "r": wrap(data["r"], stored=True, labels={"job": data["id"]})}
    return pickle.dumps(data)
