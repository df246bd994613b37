"""Give the tasks an MLflow account that is not the admin's, with the password in their Secret."""

import os

from mlflow.server.auth.config import read_auth_config
from mlflow.server.auth.sqlalchemy_store import SqlAlchemyStore

name, password = os.environ["TASK_USERNAME"], os.environ["TASK_PASSWORD"]
config = read_auth_config()
if name == config.admin_username:
    raise SystemExit(f'the Secret os2e-mlflow names "{name}"; give the tasks a user of their own')

accounts = SqlAlchemyStore()
accounts.init_db(config.database_uri)
if accounts.has_user(name):
    accounts.update_user(name, password=password)
else:
    accounts.create_user(name, password)
