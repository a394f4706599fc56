"""The product's `Store`, with the two ways of looking that only tests need."""

from airflow_mltrain.storage import store


class Store(store.Store):
    def exists(self, name=""):
        """Whether there is an object of this very name. For a tree, use `list`."""
        with self._unless_absent("read", name) as key:
            self.client.head(key)
            return True
        return False

    def list(self, folder=""):
        """The size of every object under `folder`, at any depth, by its name in this store."""
        root = self._key("")
        with self._unless_absent("list", folder) as key:
            return {
                entry["path"].removeprefix(root).lstrip("/"): entry["size"]
                for entry in self.client.list(key or None).collect()
                if entry["path"] != key
            }
        return {}
