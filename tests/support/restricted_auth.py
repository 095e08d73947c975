"""An auth manager with Dag-level permissions, for an API server's `[core] auth_manager`."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class RestrictedAuthManager(SimpleAuthManager):
    """`viewer` may not read secret Dags, `user` reads Dags but not their tasks, and `op` reads no Dag."""

    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        refused = {
            "viewer": details and "secret" in (details.id or ""),
            "user": access_entity is not None,
            "op": True,
        }
        return not refused.get(user.username) and super().is_authorized_dag(
            method=method, user=user, access_entity=access_entity, details=details
        )
