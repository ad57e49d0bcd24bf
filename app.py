"""Start the app with `streamlit run app.py`."""
