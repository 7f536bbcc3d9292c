# The public names, for type checkers and for the lazy loader alike.
from .estimators.boosting import GradientBoostingClassifier as GradientBoostingClassifier
from .estimators.boosting import GradientBoostingRegressor as GradientBoostingRegressor
from .estimators.forest import ExtraTreesClassifier as ExtraTreesClassifier
from .estimators.forest import ExtraTreesRegressor as ExtraTreesRegressor
from .estimators.forest import RandomForestClassifier as RandomForestClassifier
from .estimators.forest import RandomForestRegressor as RandomForestRegressor
from .estimators.ranker import GradientBoostingRanker as GradientBoostingRanker
from .estimators.root_splits import rank_splits as rank_splits
from .estimators.saving import load as load
from .estimators.survival import GradientBoostingSurvival as GradientBoostingSurvival
from .estimators.tree import DecisionTreeClassifier as DecisionTreeClassifier
from .estimators.tree import DecisionTreeRegressor as DecisionTreeRegressor
from .explain.graphviz import export_graphviz as export_graphviz
from .explain.plots import plot_importances as plot_importances
from .explain.plots import plot_regions as plot_regions
from .explain.report import export_html as export_html
from .explain.shap import shap_explanation as shap_explanation
from .explain.shap import shap_interaction_values as shap_interaction_values
from .explain.shap import shap_values as shap_values
from .explain.text import explain_rows as explain_rows
from .explain.text import export_rules as export_rules
from .explain.text import export_text as export_text
from .explain.tree_picture import plot_tree as plot_tree
from .export.onnx import export_onnx as export_onnx
from .export.scikit_learn import to_sklearn as to_sklearn
from .export.sql import export_sql as export_sql
from .files.parts import scan as scan

__version__: str
