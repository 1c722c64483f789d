"""The paper's study: recording its episodes, and its tables from them."""
